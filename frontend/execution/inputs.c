#include "frontend/execution/inputs.h"

#include <string.h>
#include <sys/stat.h>

#include "frontend/cli/idle_options.h"
#include "runtime/call/layout.h"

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

// Results may lie in an input's folder, and be replaced there at each step.
static bool is_free_or_a_result(Arena *arena, const char *path, const fp8c_descriptor *descriptor) {
  struct stat status;
  if (stat(path, &status) || !S_ISREG(status.st_mode) || !status.st_size)
    return true;
  Safetensors file;
  if (!safetensors_index(&(Context){.arena = arena}, path, &file))
    return false;
  bool has_result = !file.tensors.count;
  for (int i = 0; i < descriptor->tensor_count; i++)
    has_result |= tensor_is_written(descriptor->tensors[i]) && table_find(&file.by_name, descriptor->tensors[i]->name);
  return has_result;
}

static bool open_input(Context *context, const Options *options, const fp8c_descriptor *descriptor, const char *path,
                       Checkpoint *checkpoint) {
  if (!checkpoint_open(context, path, checkpoint))
    return false;
  const char *written[] = {options->output, options->state};
  for (int i = 0; i < COUNT_OF(written) && written[i]; i++) {
    if (checkpoint_reads(checkpoint, written[i]))
      return fail_usage(context, "writing %s would overwrite an input, in %s", written[i], path);
    if (checkpoint_has_beside(context->arena, checkpoint, written[i]) &&
        !is_free_or_a_result(context->arena, written[i], descriptor))
      return fail_usage(context,
                        "%s is in the folder of the checkpoint %s, and is no result of this model; "
                        "remove it, or choose another name",
                        written[i], path);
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
  // A weight's block scales go by either name, depending on the checkpoint's format.
  return rank < 2 || !(text_ends_with(name, "weight_scale_inv") || text_ends_with(name, "_proj_scale_inv")) ||
         find_named(context, inputs, arena_copy(context->arena, name, strlen(name) - strlen("_inv")), rank, found,
                    stack);
}

// One shard of several is not expected to hold a given layer.
static void note_unread_inputs(Arena *arena, Checkpoints inputs, int count, const StoredTensor **stored,
                               const Stack *stacks) {
  Table read = {0};
  for (int i = 0; i < count; i++) {
    if (stored[i])
      table_put(&read, arena, stored[i]->path, stored[i]);
    EACH (piece, stacks[i].pieces)
      table_put(&read, arena, piece->tensor->path, piece);
  }
  EACH (input, inputs) {
    bool is_read = checkpoint_is_one_shard(input);
    EACH (shard, input->shards)
      is_read = is_read || table_find(&read, (*shard)->path);
    if (!is_read)
      print_note("no input is taken from %s", input->path);
  }
}

static bool find_state(Context *context, const Options *options, const fp8c_descriptor *descriptor,
                       const StoredTensor **stored, StateFile *state) {
  bool has_state = false;
  for (int i = 0; i < descriptor->tensor_count; i++)
    has_state |= descriptor->tensors[i]->role == FP8C_STATE;
  if (!has_state)
    note_idle_option(options, "--state", "the model has no state");
  return !options->state || state_file_find(context, state, descriptor, stored);
}

// State that has no file yet, and an accumulator, start from a tensor of their name if there is one, else from zeros.
bool inputs_find(Context *context, const Options *options, const fp8c_descriptor *descriptor,
                 const StoredTensor **stored, Stack *stacks, StateFile *state) {
  int count = options->inputs.count;
  Checkpoints inputs = {NEW_ARRAY(context->arena, Checkpoint, count), count, count};
  for (int i = 0; i < count; i++)
    if (!open_input(context, options, descriptor, options->inputs.items[i], &inputs.items[i]))
      return false;
  bool uses_prefix = false;
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = descriptor->tensors[i];
    if (tensor_is_read(tensor) && (!find_named(context, inputs, prefixed(context->arena, options, tensor->name),
                                               tensor->rank, &stored[i], &stacks[i]) ||
                                   !find_named(context, inputs, tensor->name, tensor->rank, &stored[i], &stacks[i])))
      return false;
    if (!stored[i] && !tensor_is_written(tensor))
      return missing(context, options, tensor);
    uses_prefix |= stored[i] && options->prefix && !text_starts_with(tensor->name, stored[i]->name);
  }
  if (!uses_prefix && options->prefix && *options->prefix)
    print_note("no input was found under --prefix=%s", options->prefix);
  note_unread_inputs(context->arena, inputs, descriptor->tensor_count, stored, stacks);
  *state = (StateFile){.path = options->state, .prefix = uses_prefix ? options->prefix : ""};
  return find_state(context, options, descriptor, stored, state);
}
