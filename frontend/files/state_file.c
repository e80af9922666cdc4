#include "frontend/files/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "frontend/files/folder.h"
#include "ir/tables/dtype.h"

#define VERSION_KEY "fp8c.state_version"
#define MODEL_KEY "fp8c.model"
#define PREFIX_KEY "fp8c.prefix"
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

const Metadatum *state_file_metadata(Arena *arena, const StateFile *file, const fp8c_descriptor *descriptor) {
  Metadatum metadata[] = {
      {VERSION_KEY, VERSION}, {MODEL_KEY, model_signature(arena, descriptor)}, {PREFIX_KEY, file->prefix}, {0}};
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

// Release 0.1.0 recorded no prefix, so its files pass.
static bool check_prefix(Context *context, const StateFile *file, const Table *metadata) {
  const char *prefix = table_find(metadata, PREFIX_KEY);
  return !prefix || text_equal(prefix, file->prefix) ||
         fail(context,
              "%s is another layer's state: it was made with --prefix='%.300s', not '%s'; give each its own file",
              file->path, prefix, file->prefix);
}

// The file is replaced afterwards, so a tensor that this model lacks would be lost.
bool state_file_find(Context *context, StateFile *file, const fp8c_descriptor *descriptor,
                     const StoredTensor **stored) {
  static const char hint[] = "was it written with another graph, --recipe or --train?";
  const char *path = file->path;
  file->seen = open(path, O_PATH | O_CLOEXEC);
  if (file->seen < 0 && errno == ENOENT) {
    print_note("%s does not exist yet, so the state starts fresh", path);
    return true;
  }
  Safetensors contents;
  if (!safetensors_index(context, path, &contents) || !check_metadata(context, path, &contents.metadata, descriptor) ||
      !check_prefix(context, file, &contents.metadata))
    return false;
  Table ours = states_by_name(context->arena, descriptor);
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = descriptor->tensors[i];
    if (tensor->role == FP8C_STATE && !(stored[i] = table_find(&contents.by_name, tensor->name)))
      return fail(context, "%s is another model's state: it lacks '%s'; %s", path, tensor->name, hint);
  }
  EACH (tensor, contents.tensors)
    if (!table_find(&ours, (*tensor)->name))
      return fail(context, "%s is another model's state: this one has no '%s'; %s", path, (*tensor)->name, hint);
  return true;
}

static bool is_as_seen(const StateFile *file) {
  struct stat then, now;
  if (stat(file->path, &now))
    return true; // Nothing is there to lose.
  return file->seen >= 0 && !fstat(file->seen, &then) && then.st_dev == now.st_dev && then.st_ino == now.st_ino;
}

bool state_file_commit(Context *context, const StateFile *file, Output *outputs, int count) {
  for (int i = 0; i < count; i++) // A pipe may stall, and must not do so under the lock.
    if (fflush(outputs[i].stream) || ferror(outputs[i].stream))
      return fail(context, "cannot write %s: %s", outputs[i].path, strerror(errno));
  int lock = folder_lock_around(context->arena, file->path);
  bool ok = is_as_seen(file) ? outputs_commit(context, outputs, count)
                             : fail(context,
                                    "another run has replaced %s during this step, so this one is dropped; "
                                    "run steps that share a state one after the other",
                                    file->path);
  folder_unlock(lock);
  return ok;
}
