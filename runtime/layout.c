#include "runtime/layout.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/backend.h"
#include "runtime/error.h"

enum { POISON = 0xff }; // A NaN in every type but the fnuz ones.
#define LARGEST_BUFFER ((int64_t)1 << 48)

static int64_t product(int64_t a, int64_t b) {
  int64_t result;
  return __builtin_mul_overflow(a, b, &result) ? INT64_MAX : result;
}

int64_t extent_evaluate(fp8c_extent extent, const int64_t *dimensions) {
  assert(dimensions || !extent.powers);
  for (; extent.powers; extent.powers >>= 4, dimensions++)
    for (unsigned power = extent.powers & 15; power; power--)
      extent.factor = product(extent.factor, *dimensions);
  return extent.factor;
}

int64_t size_evaluate(Size size, const int64_t *dimensions) {
  int64_t value = extent_evaluate(size.extent, dimensions);
  if (size.divisor)
    value = value / size.divisor + (value % size.divisor != 0);
  if (size.multiple)
    value = product(value, size.multiple);
  return value < size.least ? size.least : size.most && value > size.most ? size.most : value;
}

int64_t product_evaluate(Product sizes, const int64_t *dimensions) {
  return product(size_evaluate(sizes.a, dimensions), size_evaluate(sizes.b, dimensions));
}

int64_t tensor_bytes(const fp8c_tensor *tensor, const int64_t *dimensions) {
  int64_t bytes = tensor->type == FP8C_F32 ? 4 : tensor->type <= FP8C_BF16 ? 2 : 1;
  for (int axis = 0; axis < tensor->rank; axis++)
    bytes = product(bytes, extent_evaluate(tensor->shape[axis], dimensions));
  return bytes;
}

bool tensor_is_read(const fp8c_tensor *tensor) {
  return tensor->role != FP8C_OUTPUT && tensor->role != FP8C_INPUT_GRADIENT;
}

bool tensor_is_written(const fp8c_tensor *tensor) {
  return tensor->role != FP8C_INPUT && tensor->role != FP8C_OUTPUT_GRADIENT;
}

int64_t buffer_bytes(const Buffer *buffer, const int64_t *dimensions) {
  return product(product_evaluate((Product){buffer->rows, buffer->pitch}, dimensions), buffer->element_bytes);
}

static fp8c_status check_dimensions(const Program *program, const int64_t *dimensions) {
  const fp8c_descriptor *descriptor = &program->descriptor;
  if (descriptor->dimension_count && !dimensions)
    return runtime_fail(FP8C_BAD_ARGUMENT, "dimensions is NULL");
  for (int i = 0; i < descriptor->dimension_count; i++)
    if (dimensions[i] < 0 || dimensions[i] > INT32_MAX)
      return runtime_fail(FP8C_BAD_ARGUMENT, "%s is %" PRId64 "; a dimension is between 0 and 2^31 - 1",
                          descriptor->dimension_names[i], dimensions[i]);
  for (int i = 0; i < program->launch_count; i++)
    if (product_evaluate(program->launches[i].blocks, dimensions) > INT32_MAX)
      return runtime_fail(FP8C_BAD_ARGUMENT, "these dimensions are too large for kernel %s", program->launches[i].name);
  return FP8C_OK;
}

static size_t aligned(size_t bytes) {
  return (bytes + FP8C_WORKSPACE_ALIGNMENT - 1) / FP8C_WORKSPACE_ALIGNMENT * FP8C_WORKSPACE_ALIGNMENT;
}

fp8c_status layout_compute(const Program *program, const int64_t *dimensions, WorkspaceLayout *layout) {
  *layout = (WorkspaceLayout){.slots = calloc((size_t)program->slot_count + 1, sizeof(Region))};
  if (!layout->slots)
    return runtime_fail(FP8C_FAILED, "out of host memory");
  RETURN_IF_FAILED(check_dimensions(program, dimensions));
  for (int i = 0; i < program->buffer_count; i++) {
    const Buffer *buffer = &program->buffers[i];
    int64_t bytes = buffer_bytes(buffer, dimensions);
    if (bytes > LARGEST_BUFFER)
      return runtime_fail(FP8C_BAD_ARGUMENT, "these dimensions make a tensor of more than 2^48 bytes");
    if (buffer->space != SPACE_TENSOR && (size_t)bytes > layout->slots[buffer->slot].bytes)
      layout->slots[buffer->slot].bytes = (size_t)bytes;
  }
  int first_saved = program->slot_count - program->saved_slots;
  for (int slot = 0; slot < program->slot_count; slot++) {
    size_t *total = slot < first_saved ? &layout->workspace_bytes : &layout->saved_bytes;
    Region *region = &layout->slots[slot];
    region->offset = *total;
    region->end = *total +=
        aligned(region->bytes) + (program->backend->checks_workspace ? FP8C_WORKSPACE_ALIGNMENT : 0);
    if (slot < program->accumulator_slots)
      layout->accumulator_bytes = region->offset + region->bytes;
    if (*total > (size_t)LARGEST_BUFFER)
      return runtime_fail(FP8C_BAD_ARGUMENT, "these dimensions need a workspace of more than 2^48 bytes");
  }
  layout->gemm_offset = layout->workspace_bytes;
  layout->workspace_bytes += program->gemm_kernel >= 0 ? program->backend->gemm_workspace_bytes : 0;
  return FP8C_OK;
}

void layout_release(WorkspaceLayout *layout) { free(layout->slots); }

void layout_poison(const WorkspaceLayout *layout, const fp8c_call *call) {
  if (layout->workspace_bytes)
    memset(call->workspace, POISON, layout->workspace_bytes);
  if (layout->saved_bytes && call->entry == FP8C_FORWARD)
    memset(call->saved, POISON, layout->saved_bytes);
}

fp8c_status layout_check_gaps(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call) {
  for (int slot = 0; slot < program->slot_count; slot++) {
    const Region *region = &layout->slots[slot];
    const unsigned char *bytes = slot < program->slot_count - program->saved_slots ? call->workspace : call->saved;
    bool may_be_cleared = slot < program->accumulator_slots - 1;
    for (size_t at = region->offset + region->bytes; at < region->end; at++)
      if (bytes[at] != POISON && (bytes[at] || !may_be_cleared))
        return runtime_fail(FP8C_FAILED, "internal error: a kernel wrote past slot %d, or `saved` is not forward's",
                            slot);
  }
  return FP8C_OK;
}
