// Calls a model with const inputs, for the cpu target: before prepare, and after it.
#include <stdio.h>

#include "layer.h"

#define ALIGNED __attribute__((aligned(FP8C_WORKSPACE_ALIGNMENT)))

static float x[2] ALIGNED = {1, 2}, w[2] ALIGNED = {3, -4}, y[2] ALIGNED;
static char prepared[4096] ALIGNED, workspace[4096] ALIGNED;

static void forward(fp8c_model *model) {
  if (layer_forward(model, 1, x, w, y, prepared, sizeof prepared, workspace, sizeof workspace, NULL))
    puts(layer_error());
  else
    printf("%g %g\n", y[0], y[1]);
}

int main(void) {
  fp8c_model *model;
  if (layer_open(0, &model))
    return 1;
  forward(model);
  for (int round = 0; round < 2; round++) {
    if (layer_prepare(model, w, prepared, sizeof prepared, workspace, sizeof workspace, NULL))
      return 1;
    forward(model);
    w[0] = 10; // Not seen until the next prepare.
    forward(model);
  }
  layer_close(model);
  return 0;
}
