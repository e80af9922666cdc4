#include <stdio.h>

#include "layer.h"

#define ALIGNED __attribute__((aligned(FP8C_WORKSPACE_ALIGNMENT)))

static float x[2] ALIGNED = {1, 2}, w[4] ALIGNED = {1, 2, 4, 8}, gain[2] ALIGNED = {1, 1}, y[2] ALIGNED;
static float y_grad[2] ALIGNED = {1, 1}, x_grad[2] ALIGNED, w_grad[4] ALIGNED, histories[3][64] ALIGNED;
static char prepared[1 << 16] ALIGNED, saved[1 << 16] ALIGNED, workspace[1 << 16] ALIGNED;
static fp8c_reading readings[64] ALIGNED;

int main(void) {
  const fp8c_descriptor *descriptor = layer_descriptor();
  printf("%s on %s, entries %u, %s\n", descriptor->graph_name, descriptor->targets, descriptor->entries, descriptor->dimension_names[0]);
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = descriptor->tensors[i];
    printf("%s: role %d, type %d, entries %u, rank %d, first axis %d %d\n", tensor->name, tensor->role, tensor->type, tensor->entries,
           tensor->rank, (int)tensor->shape[0].factor, (int)tensor->shape[0].powers);
  }
  fp8c_model *model;
  fp8c_sizes sizes;
  if (layer_open(0, &model) || layer_sizes(1, &sizes) ||
      layer_prepare(model, gain, prepared, sizes.prepared_bytes, readings, workspace, sizes.workspace_bytes, NULL) ||
      layer_forward(model, 1, x, w, gain, histories[0], histories[1], histories[2], y, prepared, sizes.prepared_bytes, readings,
                    saved, sizes.saved_bytes, workspace, sizes.workspace_bytes, NULL) ||
      layer_backward(model, 1, x, w, gain, histories[0], histories[1], y_grad, histories[2], x_grad, w_grad, prepared,
                     sizes.prepared_bytes, readings, saved, sizes.saved_bytes, workspace, sizes.workspace_bytes, NULL))
    return puts(layer_error());
  printf("y %.3g %.3g, x.grad %.3g %.3g, w.grad %.3g %.3g\n", y[0], y[1], x_grad[0], x_grad[1], w_grad[0], w_grad[1]);
  printf("histories %g %g %g\n", histories[0][0], histories[1][0], histories[2][0]);
  const fp8c_probe *last = descriptor->probes[descriptor->probe_count - 1];
  printf("last cast: line %d, entry %d, amax %g\n", last->line, last->entry, readings[descriptor->probe_count - 1].amax);
  layer_close(model);
  return 0;
}
