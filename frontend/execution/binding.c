#include "frontend/execution/binding.h"

#include <inttypes.h>

#include "frontend/files/stack.h"
#include "frontend/files/state_file.h"
#include "runtime/call/layout.h"

enum { UNKNOWN = -1 };
#define LARGEST_TENSOR ((int64_t)1 << 48)

static Dim dim_of(fp8c_extent extent) { return (Dim){extent.factor, .powers = extent.powers}; }

bool binding_start(Context *context, const fp8c_descriptor *descriptor, DefineList defines, Binding *binding) {
  *binding = (Binding){descriptor,
                       {0},
                       NEW_ARRAY(context->arena, void *, descriptor->tensor_count),
                       NEW_ARRAY(context->arena, size_t, descriptor->tensor_count)};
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

static const char *prefixed(Arena *arena, const Options *options, const char *name) {
  return arena_format(arena, "%s%s", options->prefix ? options->prefix : "", name);
}

static bool missing(Context *context, const Options *options, const fp8c_tensor *tensor) {
  Text paths = text_new(context->arena);
  EACH (path, options->inputs)
    text_join(&paths, ", ", *path);
  return fail(context, "the input '%s'%s is not in %s%s", tensor->name,
              options->prefix
                  ? arena_format(context->arena, " (or '%s')", prefixed(context->arena, options, tensor->name))
                  : "",
              paths.length ? paths.data : "any file: none was given",
              tensor->role == FP8C_OUTPUT_GRADIENT ? "; a training run needs each output's gradient" : "");
}

static bool open_input(Context *context, const Options *options, const char *path, Checkpoint *checkpoint) {
  if (!checkpoint_open(context, path, checkpoint))
    return false;
  const char *written[] = {options->output, options->state};
  for (int i = 0; i < COUNT_OF(written) && written[i]; i++) {
    bool clashes = checkpoint->index && files_are_same(written[i], checkpoint->index);
    EACH (shard, checkpoint->shards)
      clashes |= files_are_same(written[i], (*shard)->path);
    if (clashes)
      return fail_usage(context, "writing %s would overwrite an input, in %s", written[i], path);
  }
  return true;
}

// A tensor of that name, or else a stack of the experts' own tensors. Does nothing if *found is already set.
static bool find_named(Context *context, Checkpoints inputs, const char *name, int rank, const StoredTensor **found,
                       Stack *stack) {
  if (*found)
    return true;
  if (!checkpoints_find(context, inputs, name, found) || (!*found && !stack_find(context, inputs, name, rank, stack)))
    return false;
  if (stack->pieces.count)
    *found = &stack->whole;
  return true;
}

// State that has no file yet, and an accumulator, start from a tensor of their name if there is one, else from zeros.
static bool find_tensors(Context *context, const Options *options, const fp8c_descriptor *descriptor,
                         const StoredTensor **stored, Stack *stacks) {
  int count = options->inputs.count;
  Checkpoints inputs = {NEW_ARRAY(context->arena, Checkpoint, count), count, count};
  for (int i = 0; i < count; i++)
    if (!open_input(context, options, options->inputs.items[i], &inputs.items[i]))
      return false;
  bool uses_prefix = !options->prefix;
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = descriptor->tensors[i];
    if (tensor_is_read(tensor) && (!find_named(context, inputs, prefixed(context->arena, options, tensor->name),
                                               tensor->rank, &stored[i], &stacks[i]) ||
                                   !find_named(context, inputs, tensor->name, tensor->rank, &stored[i], &stacks[i])))
      return false;
    if (!stored[i] && !tensor_is_written(tensor))
      return missing(context, options, tensor);
    uses_prefix = uses_prefix || (stored[i] && (!text_equal(stored[i]->name, tensor->name) || !*options->prefix));
  }
  if (!uses_prefix)
    fprintf(stderr, "fp8c: note: no input was found under --prefix=%s\n", options->prefix);
  return !options->state || state_file_find(context, options->state, descriptor, stored);
}

bool binding_read_inputs(Context *context, const Options *options, Binding *binding) {
  const fp8c_descriptor *descriptor = binding->descriptor;
  const StoredTensor **stored = NEW_ARRAY(context->arena, const StoredTensor *, descriptor->tensor_count);
  Stack *stacks = NEW_ARRAY(context->arena, Stack, descriptor->tensor_count);
  if (!find_tensors(context, options, descriptor, stored, stacks))
    return false;
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = descriptor->tensors[i];
    if (stored[i] &&
        (stored[i]->rank != tensor->rank || !text_equal(stored[i]->dtype, dtypes[tensor->type].safetensors_name)))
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
  const Metadatum *metadata = state ? state_file_metadata(context->arena, binding->descriptor) : NULL;
  return output_open(context, path, output) &&
         safetensors_write(context, output, tensors.items, tensors.count, metadata);
}

// The state file is replaced last, so it never records a step whose results were not written.
bool binding_write_outputs(Context *context, const Options *options, const Binding *binding) {
  Output outputs[2] = {0};
  if (write_tensors(context, binding, false, options->output, &outputs[0]) &&
      (!options->state || write_tensors(context, binding, true, options->state, &outputs[1])))
    return outputs_commit(context, outputs, options->state ? 2 : 1);
  output_abandon(&outputs[0]);
  output_abandon(&outputs[1]);
  return false;
}
