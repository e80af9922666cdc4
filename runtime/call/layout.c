#include "runtime/call/layout.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/tables/dtype.h"
#include "runtime/backend.h"
#include "runtime/error.h"

#define LARGEST_BUFFER ((int64_t)1 << 48)
#define LARGEST_TOTAL ((int64_t)1 << 60)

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
  if (size.groups && value <= LARGEST_TOTAL)
    value += product(size.room, value < size.groups ? value : size.groups);
  if (size.divisor)
    value = value / size.divisor + (value % size.divisor != 0);
  value += value <= LARGEST_TOTAL ? size.plus : 0;
  if (size.multiple)
    value = product(value, size.multiple);
  return value < size.least ? size.least : size.most && value > size.most ? size.most : value;
}

int64_t product_evaluate(Product sizes, const int64_t *dimensions) {
  return product(size_evaluate(sizes.a, dimensions), size_evaluate(sizes.b, dimensions));
}

int64_t tensor_bytes(const fp8c_tensor *tensor, const int64_t *dimensions) {
  int64_t bytes = dtypes[tensor->type].bytes;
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
    if (product_evaluate(program->launches[i].blocks, dimensions) > INT32_MAX ||
        size_evaluate(program->launches[i].sorted_rows, dimensions) > INT32_MAX - 4 * GROUP_ALIGNMENT)
      return runtime_fail(FP8C_BAD_ARGUMENT, "these dimensions are too large for kernel %s", program->launches[i].name);
  return FP8C_OK;
}

static size_t aligned(size_t bytes) {
  return (bytes + FP8C_WORKSPACE_ALIGNMENT - 1) / FP8C_WORKSPACE_ALIGNMENT * FP8C_WORKSPACE_ALIGNMENT;
}

static fp8c_status measure(const Program *program, const int64_t *dimensions, Region *regions) {
  const Backend *backend = program->backend;
  int64_t total = 0;
  for (int i = 0; i < program->buffer_count; i++) {
    const Buffer *buffer = &program->buffers[i];
    int64_t bytes = buffer->space == SPACE_GEMM && !backend->needs_gemm_scratch ? 0 : buffer_bytes(buffer, dimensions);
    if (bytes > LARGEST_BUFFER || (total += bytes) > LARGEST_TOTAL)
      return runtime_fail(FP8C_BAD_ARGUMENT,
                          "these dimensions make a tensor of more than 2^48 bytes, or too many near it");
    bool gap = backend->checks_workspace && buffer->space != SPACE_TENSOR && buffer->space != SPACE_READINGS;
    regions[i] = (Region){.bytes = (size_t)bytes, .gap = gap ? FP8C_WORKSPACE_ALIGNMENT : 0, NO_TENSOR};
  }
  return FP8C_OK;
}

// Returns where the next can start.
static size_t place_at(Region *region, size_t offset) {
  region->offset = offset;
  return aligned(offset + region->bytes + region->gap);
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static void place_unshared(const Program *program, WorkspaceLayout *layout) {
  for (int i = 0; i < program->buffer_count; i++) {
    const Buffer *buffer = &program->buffers[i];
    if (buffer->space == SPACE_SAVED)
      layout->saved_bytes = place_at(&layout->regions[i], layout->saved_bytes);
    if (buffer->space == SPACE_PREPARED)
      layout->prepared_bytes = place_at(&layout->regions[i], layout->prepared_bytes);
    if (buffer->space == SPACE_ACCUMULATOR) {
      size_t *end = &layout->accumulator_bytes[program->launches[buffer->first_launch].entry];
      *end = place_at(&layout->regions[i], *end);
      layout->workspace_bytes = larger(layout->workspace_bytes, *end);
    }
  }
  for (int i = 0; i < program->buffer_count; i++)
    if (program->buffers[i].space == SPACE_UNSHARED)
      layout->workspace_bytes = place_at(&layout->regions[i], layout->workspace_bytes);
}

typedef struct {
  const Program *program;
  const int64_t *dimensions;
  Region *regions;
  size_t floor; // Where the buffers that share memory start.
  size_t *tops; // By launch: the highest end so far.
} Packer;

static bool live_together(const Buffer *a, const Buffer *b) {
  return a->first_launch <= b->last_launch && b->first_launch <= a->last_launch;
}

// Earlier aliases count even if they did not fit. A buffer that fits then also does with fewer tokens.
static void place_aliases(const Packer *packer, const Packing *packing) {
  const Program *program = packer->program;
  Region *regions = packer->regions;
  for (const Placement *place = packing->placements; place < packing->placements + packing->count; place++) {
    Region *region = &regions[place->buffer];
    region->offset = 0;
    for (int earlier = place->earlier_alias; earlier >= 0; earlier = packing->placements[earlier].earlier_alias) {
      int other = packing->placements[earlier].buffer;
      if (live_together(&program->buffers[place->buffer], &program->buffers[other]))
        region->offset = larger(region->offset, aligned(regions[other].offset + regions[other].bytes));
    }
    bool fits = place->result != NO_TENSOR &&
                region->offset + region->bytes <=
                    (size_t)tensor_bytes(program->descriptor.tensors[place->result], packer->dimensions);
    region->result = fits ? place->result : NO_TENSOR;
    region->gap = program->backend->checks_workspace && !fits ? FP8C_WORKSPACE_ALIGNMENT : 0;
  }
}

// Each buffer goes just above the earlier ones that live at the same time. Returns where the highest ends.
static size_t place_packing(const Packer *packer, const Packing *packing) {
  size_t end = packer->floor;
  place_aliases(packer, packing);
  memset(packer->tops, 0, (size_t)packer->program->launch_count * sizeof *packer->tops);
  for (const Placement *place = packing->placements; place < packing->placements + packing->count; place++) {
    const Buffer *buffer = &packer->program->buffers[place->buffer];
    if (packer->regions[place->buffer].result != NO_TENSOR)
      continue;
    size_t top = packer->floor;
    for (int launch = buffer->first_launch; launch <= buffer->last_launch; launch++)
      top = larger(top, packer->tops[launch]);
    top = place_at(&packer->regions[place->buffer], top);
    for (int launch = buffer->first_launch; launch <= buffer->last_launch; launch++)
      packer->tops[launch] = top;
    end = larger(end, top);
  }
  return end;
}

// No packing needs more as a dimension shrinks, so neither does the tightest.
static size_t place_tightest(const Packer *packer, fp8c_entry entry) {
  const Packing *tightest = NULL, *placed = NULL;
  size_t least = packer->floor;
  for (const Packing *packing = packer->program->packings; packing->placements; packing++) {
    if (packing->entry != entry)
      continue;
    size_t end = place_packing(packer, placed = packing);
    if (!tightest || end < least) {
      tightest = packing;
      least = end;
    }
  }
  return tightest == placed ? least : place_packing(packer, tightest);
}

fp8c_status layout_compute(const Program *program, const int64_t *dimensions, WorkspaceLayout *layout) {
  *layout = (WorkspaceLayout){.regions = calloc((size_t)program->buffer_count + 1, sizeof(Region))};
  size_t *tops = calloc((size_t)program->launch_count + 1, sizeof *tops);
  fp8c_status status =
      layout->regions && tops ? check_dimensions(program, dimensions) : runtime_fail(FP8C_FAILED, "out of host memory");
  status = status ? status : measure(program, dimensions, layout->regions);
  if (!status && layout->regions && tops) {
    place_unshared(program, layout);
    Packer packer = {program, dimensions, layout->regions, layout->workspace_bytes, tops};
    for (fp8c_entry entry = FP8C_PREPARE; entry <= FP8C_BACKWARD; entry++) {
      layout->entry_bytes[entry] = place_tightest(&packer, entry);
      layout->workspace_bytes = larger(layout->workspace_bytes, layout->entry_bytes[entry]);
    }
  }
  free(tops);
  return status;
}

void layout_release(WorkspaceLayout *layout) { free(layout->regions); }

void *layout_address(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call, int buffer) {
  if (buffer == NO_BUFFER)
    return NULL;
  const Buffer *planned = &program->buffers[buffer];
  const Region *region = &layout->regions[buffer];
  if (planned->space == SPACE_TENSOR)
    return call->tensors[planned->tensor];
  if (region->result != NO_TENSOR) // An empty one may be NULL.
    return region->offset ? (char *)call->tensors[region->result] + region->offset : call->tensors[region->result];
  if (planned->space == SPACE_READINGS)
    return call->readings + planned->tensor;
  char *area = planned->space == SPACE_SAVED      ? call->saved
               : planned->space == SPACE_PREPARED ? call->prepared
                                                  : call->workspace;
  return area ? area + region->offset : NULL;
}
