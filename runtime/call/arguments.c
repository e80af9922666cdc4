#include "runtime/call/arguments.h"

#include <stdlib.h>

#include "runtime/error.h"

enum { AREAS = 4 };

typedef struct {
  const char *name;
  uintptr_t start, end;
  bool written;
} Range;

static fp8c_status add_range(Range *ranges, int *count, Range range, size_t alignment) {
  if (range.start == range.end)
    return FP8C_OK;
  if (!range.start)
    return runtime_fail(FP8C_BAD_ARGUMENT, "%s is NULL", range.name);
  if (range.start % alignment)
    return runtime_fail(FP8C_BAD_ARGUMENT, "%s is not aligned to %zu bytes", range.name, alignment);
  ranges[(*count)++] = range;
  return FP8C_OK;
}

static fp8c_status add_area(Range *ranges, int *count, const char *name, const void *area, size_t bytes,
                            size_t needed) {
  if (bytes < needed)
    return runtime_fail(FP8C_BAD_ARGUMENT, "%s has %zu bytes, but these dimensions need %zu", name, bytes, needed);
  return add_range(ranges, count, (Range){name, (uintptr_t)area, (uintptr_t)area + needed, true},
                   FP8C_WORKSPACE_ALIGNMENT);
}

static int by_start(const void *left, const void *right) {
  const Range *a = left, *b = right;
  return (a->start > b->start) - (a->start < b->start);
}

// Inputs may overlap each other; nothing may overlap what is written.
static fp8c_status check_overlaps(Range *ranges, int count) {
  qsort(ranges, (size_t)count, sizeof *ranges, by_start);
  const Range *furthest = ranges;
  for (const Range *range = ranges + 1; range < ranges + count; range++) {
    if (range->start < furthest->end && (range->written || furthest->written))
      return runtime_fail(FP8C_BAD_ARGUMENT, "%s overlaps %s", range->name, furthest->name);
    furthest = range->end > furthest->end ? range : furthest;
  }
  return FP8C_OK;
}

static fp8c_status check_memory(const Program *program, const fp8c_call *call, const WorkspaceLayout *layout,
                                Range *ranges) {
  int count = 0;
  for (int i = 0; i < program->descriptor.tensor_count; i++) {
    const fp8c_tensor *tensor = program->descriptor.tensors[i];
    uintptr_t start = (uintptr_t)call->tensors[i], bytes = (uintptr_t)tensor_bytes(tensor, call->dimensions);
    if ((tensor->entries & ~tensor->unread) >> call->entry & 1)
      RETURN_IF_FAILED(add_range(ranges, &count, (Range){tensor->name, start, start + bytes, tensor_is_written(tensor)},
                                 FP8C_TENSOR_ALIGNMENT));
  }
  RETURN_IF_FAILED(add_area(ranges, &count, "the workspace", call->workspace, call->workspace_bytes,
                            layout->entry_bytes[call->entry]));
  RETURN_IF_FAILED(add_area(ranges, &count, "prepared", call->prepared, call->prepared_bytes, layout->prepared_bytes));
  if (call->entry != FP8C_PREPARE)
    RETURN_IF_FAILED(add_area(ranges, &count, "saved", call->saved, call->saved_bytes, layout->saved_bytes));
  uintptr_t readings = (uintptr_t)call->readings,
            bytes = (size_t)program->descriptor.probe_count * sizeof(fp8c_reading);
  RETURN_IF_FAILED(
      add_range(ranges, &count, (Range){"readings", readings, readings + bytes, true}, FP8C_TENSOR_ALIGNMENT));
  return check_overlaps(ranges, count);
}

fp8c_status arguments_check(const Program *program, const fp8c_call *call, const WorkspaceLayout *layout) {
  if (!call->tensors)
    return runtime_fail(FP8C_BAD_ARGUMENT, "tensors is NULL");
  Range *ranges = calloc((size_t)program->descriptor.tensor_count + AREAS, sizeof *ranges);
  fp8c_status status =
      ranges ? check_memory(program, call, layout, ranges) : runtime_fail(FP8C_FAILED, "out of host memory");
  free(ranges);
  return status;
}
