#include "frontend/files/state_file.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "ir/tables/dtype.h"

#define VERSION_KEY "fp8c.state_version"
#define MODEL_KEY "fp8c.model"
#define VERSION "1"

// An input's last axis, or a weight's whole shape. Other leading axes may be a token count, which one build fixes and
// the next leaves open.
static const char *input_signature(Arena *arena, const fp8c_tensor *input, const Table *states) {
  bool is_weight = table_find(states, arena_format(arena, "%s.amax", input->name));
  Text sizes = text_new(arena);
  for (int axis = is_weight ? 0 : MAX(input->rank - 1, 0); axis < input->rank; axis++)
    text_join(&sizes, ", ",
              input->shape[axis].powers ? "?" : arena_format(arena, "%" PRId64, input->shape[axis].factor));
  return arena_format(arena, "%s: %s[%s]", input->name, dtypes[input->type].name, sizes.data);
}

static Table states_by_name(Arena *arena, const fp8c_descriptor *descriptor) {
  Table states = {0};
  for (int i = 0; i < descriptor->tensor_count; i++)
    if (descriptor->tensors[i]->role == FP8C_STATE)
      table_put(&states, arena, descriptor->tensors[i]->name, descriptor->tensors[i]);
  return states;
}

// Histories all look alike, so the model is known by its name and its inputs.
static const char *model_signature(Arena *arena, const fp8c_descriptor *descriptor) {
  Table states = states_by_name(arena, descriptor);
  Text inputs = text_new(arena);
  for (int i = 0; i < descriptor->tensor_count; i++)
    if (descriptor->tensors[i]->role == FP8C_INPUT)
      text_join(&inputs, ", ", input_signature(arena, descriptor->tensors[i], &states));
  return arena_format(arena, "%s(%s)", descriptor->graph_name, inputs.data);
}

const Metadatum *state_file_metadata(Arena *arena, const fp8c_descriptor *descriptor) {
  Metadatum metadata[] = {{VERSION_KEY, VERSION}, {MODEL_KEY, model_signature(arena, descriptor)}, {0}};
  return arena_copy(arena, metadata, sizeof metadata);
}

static bool check_metadata(Context *context, const char *path, const Table *metadata,
                           const fp8c_descriptor *descriptor) {
  const char *version = table_find(metadata, VERSION_KEY), *model = table_find(metadata, MODEL_KEY);
  const char *ours = model_signature(context->arena, descriptor);
  if (!version || !model)
    return fail(context, "%s is not a state file: its metadata lacks " VERSION_KEY " or " MODEL_KEY, path);
  if (!text_equal(version, VERSION))
    return fail(context, "%s has state format %.20s, from a newer fp8c; this one reads format " VERSION, path, version);
  return text_equal(model, ours) ||
         fail(context, "%s is another model's state: it is for %.300s, not %.300s", path, model, ours);
}

// The file is replaced afterwards, so a tensor that this model lacks would be lost.
bool state_file_find(Context *context, const char *path, const fp8c_descriptor *descriptor,
                     const StoredTensor **stored) {
  static const char hint[] = "was it written with another graph, --recipe or --train?";
  if (access(path, F_OK) && errno == ENOENT) {
    fprintf(stderr, "fp8c: note: %s does not exist yet, so the state starts fresh\n", path);
    return true;
  }
  Safetensors file;
  if (!safetensors_index(context, path, &file) || !check_metadata(context, path, &file.metadata, descriptor))
    return false;
  Table ours = states_by_name(context->arena, descriptor);
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = descriptor->tensors[i];
    if (tensor->role == FP8C_STATE && !(stored[i] = table_find(&file.by_name, tensor->name)))
      return fail(context, "%s is another model's state: it lacks '%s'; %s", path, tensor->name, hint);
  }
  EACH (tensor, file.tensors)
    if (!table_find(&ours, (*tensor)->name))
      return fail(context, "%s is another model's state: this one has no '%s'; %s", path, (*tensor)->name, hint);
  return true;
}
