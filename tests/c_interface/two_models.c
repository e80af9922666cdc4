// Links two models for the cpu target, calls both, then makes each mistake that a call must refuse.
#include <stdio.h>

#include "narrow.h"
#include "wide.h"

#define ALIGNED __attribute__((aligned(FP8C_WORKSPACE_ALIGNMENT)))

static fp8c_bf16 x[32] ALIGNED, amax ALIGNED;
static fp8c_e4m3 q[32] ALIGNED;
static float scale ALIGNED = 1;
static char workspace[4096] ALIGNED;

static void report(const char *name, fp8c_status status) {
  if (status == FP8C_OK)
    printf("%s: ok, amax 0x%04x\n", name, amax.bits);
  else
    printf("%s\n", status == FP8C_BAD_ARGUMENT ? narrow_error() : "the wrong status");
}

typedef struct {
  fp8c_call call;
  int64_t later_field;
} LaterCall;

static void call_as_another_release(fp8c_model *model, size_t size, int64_t later_field) {
  const int64_t tokens = 1;
  void *const tensors[] = {x, &scale, q, &amax};
  LaterCall later = {
      {size, FP8C_FORWARD, &tokens, tensors, workspace, sizeof workspace, NULL, 0, NULL, NULL, NULL, 0, NULL, 0, NULL},
      later_field};
  report("a later header", narrow_descriptor()->call(model, &later.call));
}

int main(void) {
  fp8c_model *narrow, *wide;
  if (narrow_open(0, &narrow) || wide_open(0, &wide))
    return 1;
  x[15].bits = 0xc000;
  x[31].bits = 0x4040;
  report("narrow", narrow_forward(narrow, 1, x, &scale, q, &amax, workspace, sizeof workspace, NULL));
  report("wide", wide_forward(wide, 1, x, &scale, q, &amax, workspace, sizeof workspace, NULL));
  report("no tokens", narrow_forward(narrow, 0, NULL, &scale, NULL, &amax, workspace, sizeof workspace, NULL));
  report("", narrow_forward(narrow, 1, NULL, &scale, q, &amax, workspace, sizeof workspace, NULL));
  report("", narrow_forward(narrow, 1, x + 1, &scale, q, &amax, workspace, sizeof workspace, NULL));
  report("", narrow_forward(narrow, 1, x, &scale, (fp8c_e4m3 *)(x + 8), &amax, workspace, sizeof workspace, NULL));
  report("", narrow_forward(narrow, 1, x, &scale, q, &amax, workspace, 0, NULL));
  report("", narrow_forward(narrow, -1, x, &scale, q, &amax, workspace, sizeof workspace, NULL));
  report("", narrow_forward(NULL, 1, x, &scale, q, &amax, workspace, sizeof workspace, NULL));
  report("", narrow_forward(wide, 1, x, &scale, q, &amax, workspace, sizeof workspace, NULL));
  call_as_another_release(narrow, 16, 0);
  call_as_another_release(narrow, sizeof(LaterCall), 0);
  call_as_another_release(narrow, sizeof(LaterCall), 1);
  narrow_close(narrow);
  wide_close(wide);
  return 0;
}
