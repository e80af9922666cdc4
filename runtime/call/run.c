#include "runtime/call/run.h"

void *run_address(const Run *run, int buffer) { return layout_address(run->program, &run->layout, run->call, buffer); }

int64_t run_size(const Run *run, Size size) { return size_evaluate(size, run->call->dimensions); }

fp8c_status run_kernel(const Run *run, int kernel, Grid grid, void **arguments) {
  return run->program->backend->launch(run->model->state, kernel, grid, arguments, run->call->stream);
}

fp8c_status run_planned_kernel(const Run *run, const Launch *launch, int kernel, Grid grid, void *first) {
  union {
    void *address;
    int64_t size;
  } values[MAX_KERNEL_ARGUMENTS];
  void *arguments[1 + MAX_KERNEL_ARGUMENTS];
  arguments[0] = first;
  for (int i = 0; i < launch->buffer_count + launch->size_count; i++) {
    if (i < launch->buffer_count)
      values[i].address = run_address(run, launch->buffers[i]);
    else
      values[i].size = run_size(run, launch->sizes[i - launch->buffer_count]);
    arguments[1 + i] = &values[i];
  }
  return run_kernel(run, kernel, grid, arguments + !first);
}

fp8c_status run_clear(const Run *run, void *bytes, int64_t first, int64_t end) {
  Grid grid = {.blocks = (unsigned)((end / CLEARED_BY_THREAD - first / CLEARED_BY_THREAD) / SUPPORT_THREADS + 1)};
  return first < end ? run_kernel(run, run->program->clear_kernel, grid, (void *[]){&bytes, &first, &end}) : FP8C_OK;
}
