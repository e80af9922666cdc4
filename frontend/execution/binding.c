#include "frontend/execution/binding.h"

#include <inttypes.h>

#include "frontend/execution/inputs.h"
#include "runtime/call/layout.h"

enum { UNKNOWN = -1 };
#define LARGEST_TENSOR ((int64_t)1 << 48)

static Dim dim_of(fp8c_extent extent) { return (Dim){extent.factor, .powers = extent.powers}; }

bool binding_start(Context *context, const fp8c_descriptor *descriptor, DefineList defines, Binding *binding) {
  *binding = (Binding){descriptor, .data = NEW_ARRAY(context->arena, void *, descriptor->tensor_count),
                       .bytes = NEW_ARRAY(context->arena, size_t, descriptor->tensor_count)};
  for (int i = 0; i < descriptor->dimension_count; i++)
    binding->dimensions[i] = UNKNOWN;
  EACH (define, defines) {
    int i = 0;
    while (i < descriptor->dimension_count && !text_equal(define->name, descriptor->dimension_names[i]))
      i++;
    if (i == descriptor->dimension_count)
      return fail_usage(context, "-D %s: the model has no such open dimension", define->name);
    binding->dimensions[i] = define->size;
  }
  return true;
}

bool binding_allocate(Context *context, Binding *binding) {
  for (int i = 0; i < binding->descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = binding->descriptor->tensors[i];
    int64_t bytes = tensor_bytes(tensor, binding->dimensions);
    if (bytes > LARGEST_TENSOR)
      return fail(context, "with these dimensions '%s' has more than 2^48 bytes", tensor->name);
    binding->bytes[i] = (size_t)bytes;
    binding->data[i] = arena_allocate(context->arena, (size_t)bytes);
  }
  return true;
}

static const char *expected_text(Arena *arena, const Binding *binding, const fp8c_tensor *tensor) {
  const fp8c_descriptor *descriptor = binding->descriptor;
  OpenNames open = {descriptor->dimension_count, {0}};
  Shape shape = {tensor->rank, {{0}}};
  Text known = text_new(arena);
  Dim all = dim_fixed(1);
  for (int axis = 0; axis < tensor->rank; axis++) {
    shape.dims[axis] = dim_of(tensor->shape[axis]);
    all.powers |= shape.dims[axis].powers;
  }
  for (int i = 0; i < open.count; i++) {
    open.names[i] = descriptor->dimension_names[i];
    if (dim_power(all, i) && binding->dimensions[i] != UNKNOWN)
      text_print(&known, "%s %s = %" PRId64, known.length ? "," : " with", open.names[i], binding->dimensions[i]);
  }
  return arena_format(arena, "%s%s%s", dtypes[tensor->type].name, shape_text(arena, &shape, &open), known.data);
}

static bool mismatch(Context *context, const Binding *binding, const fp8c_tensor *tensor, const StoredTensor *stored) {
  return fail(context, "%s: '%s' is %s, but the model expects %s", stored->path, stored->name,
              stored_tensor_text(context->arena, stored), expected_text(context->arena, binding, tensor));
}

// Learns a dimension from an axis in which it is the only unknown.
static bool solve_axis(Binding *binding, fp8c_extent extent, int64_t size) {
  int unknown = UNKNOWN;
  for (int i = 0; i < binding->descriptor->dimension_count; i++)
    if (dim_power(dim_of(extent), i) && binding->dimensions[i] == UNKNOWN) {
      if (unknown != UNKNOWN)
        return false;
      unknown = i;
    }
  if (unknown == UNKNOWN)
    return false;
  int64_t *value = &binding->dimensions[unknown], low = 0, high = MAX_DIMENSION;
  *value = 1;
  if (!extent_evaluate(extent, binding->dimensions)) { // Another factor is 0, so this axis says nothing.
    *value = UNKNOWN;
    return false;
  }
  while (low < high) {
    *value = (low + high) / 2;
    if (extent_evaluate(extent, binding->dimensions) < size)
      low = *value + 1;
    else
      high = *value;
  }
  *value = low;
  return true;
}

static bool solve_once(Binding *binding, const StoredTensor *const *stored) {
  bool learnt = false;
  for (int i = 0; i < binding->descriptor->tensor_count; i++)
    for (int axis = 0; stored[i] && axis < stored[i]->rank; axis++)
      learnt |= solve_axis(binding, binding->descriptor->tensors[i]->shape[axis], stored[i]->shape[axis]);
  return learnt;
}

// Names that only ever appear multiplied together cannot be told apart, and need not be: all but one are taken as 1.
static bool are_inseparable(const fp8c_descriptor *descriptor, int a, int b) {
  for (int i = 0; i < descriptor->tensor_count; i++)
    for (int axis = 0; axis < descriptor->tensors[i]->rank; axis++)
      if (dim_power(dim_of(descriptor->tensors[i]->shape[axis]), a) !=
          dim_power(dim_of(descriptor->tensors[i]->shape[axis]), b))
        return false;
  return a != b;
}

// A dimension that is only ever multiplied by 0 gives the same shapes at any value.
static bool changes_no_shape(const Binding *binding, int dimension) {
  bool changes = false;
  for (int i = 0; i < binding->descriptor->tensor_count; i++)
    for (int axis = 0; axis < binding->descriptor->tensors[i]->rank; axis++) {
      fp8c_extent extent = binding->descriptor->tensors[i]->shape[axis];
      changes |= dim_power(dim_of(extent), dimension) && extent_evaluate(extent, binding->dimensions);
    }
  return !changes;
}

static bool solve_dimensions(Context *context, Binding *binding, const StoredTensor *const *stored) {
  const fp8c_descriptor *descriptor = binding->descriptor;
  for (int i = 0; i < descriptor->dimension_count; i++) {
    while (solve_once(binding, stored))
      ;
    for (int other = i + 1; binding->dimensions[i] == UNKNOWN && other < descriptor->dimension_count; other++)
      if (binding->dimensions[other] == UNKNOWN && are_inseparable(descriptor, i, other))
        binding->dimensions[i] = 1;
  }
  for (int i = 0; i < descriptor->dimension_count; i++)
    if (binding->dimensions[i] == UNKNOWN && changes_no_shape(binding, i))
      binding->dimensions[i] = 0;
    else if (binding->dimensions[i] == UNKNOWN)
      return fail(context, "the inputs' shapes do not tell %1$s; give it with -D %1$s=SIZE",
                  descriptor->dimension_names[i]);
  return true;
}

// Exponents were stored as plain bytes before safetensors had a name for them.
static bool is_stored_as(const StoredTensor *stored, DType dtype) {
  return text_equal(stored->dtype, dtypes[dtype].safetensors_name) ||
         (dtypes[dtype].kind == KIND_EXPONENT && text_equal(stored->dtype, STORED_BYTES));
}

bool binding_read_inputs(Context *context, const Options *options, Binding *binding) {
  const fp8c_descriptor *descriptor = binding->descriptor;
  const StoredTensor **stored = NEW_ARRAY(context->arena, const StoredTensor *, descriptor->tensor_count);
  Stack *stacks = NEW_ARRAY(context->arena, Stack, descriptor->tensor_count);
  if (!inputs_find(context, options, descriptor, stored, stacks, &binding->state))
    return false;
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = descriptor->tensors[i];
    if (stored[i] && (stored[i]->rank != tensor->rank || !is_stored_as(stored[i], (DType)tensor->type)))
      return mismatch(context, binding, tensor, stored[i]);
  }
  if (!solve_dimensions(context, binding, stored))
    return false;
  for (int i = 0; i < descriptor->tensor_count; i++)
    for (int axis = 0; stored[i] && axis < stored[i]->rank; axis++)
      if (extent_evaluate(descriptor->tensors[i]->shape[axis], binding->dimensions) != stored[i]->shape[axis])
        return mismatch(context, binding, descriptor->tensors[i], stored[i]);
  bool ok = binding_allocate(context, binding);
  for (int i = 0; ok && i < descriptor->tensor_count; i++)
    ok = stored[i] == &stacks[i].whole ? stack_read(context, &stacks[i], binding->data[i])
                                       : !stored[i] || safetensors_read(context, stored[i], binding->data[i]);
  return ok;
}

// Opens `path`, and writes either the state or the results to it.
static bool write_tensors(Context *context, const Binding *binding, bool state, const char *path, Output *output) {
  LIST(StoredTensor) tensors = {0};
  for (int i = 0; i < binding->descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = binding->descriptor->tensors[i];
    int64_t *shape = NEW_ARRAY(context->arena, int64_t, tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++)
      shape[axis] = extent_evaluate(tensor->shape[axis], binding->dimensions);
    if (tensor_is_written(tensor) && (tensor->role == FP8C_STATE) == state)
      PUSH(context->arena, tensors,
           (StoredTensor){.name = tensor->name,
                          .dtype = dtypes[tensor->type].safetensors_name,
                          .rank = tensor->rank,
                          .shape = shape,
                          .bytes = (int64_t)binding->bytes[i],
                          .data = binding->data[i]});
  }
  const Metadatum *metadata = state ? state_file_metadata(context->arena, &binding->state, binding->descriptor) : NULL;
  return output_open(context, path, output) &&
         safetensors_write(context, output, tensors.items, tensors.count, metadata);
}

// The state file is replaced last, so it never records a step whose results were not written.
bool binding_write_outputs(Context *context, const Options *options, const Binding *binding) {
  Output outputs[2] = {0};
  bool ok = write_tensors(context, binding, false, options->output, &outputs[0]) &&
            (options->state ? write_tensors(context, binding, true, options->state, &outputs[1]) &&
                                  state_file_commit(context, &binding->state, outputs, 2)
                            : outputs_commit(context, outputs, 1));
  output_abandon(&outputs[0]);
  output_abandon(&outputs[1]);
  return ok;
}
