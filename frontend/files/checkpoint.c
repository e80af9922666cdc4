#include "frontend/files/checkpoint.h"

#include <cjson/cJSON.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "frontend/files/folder.h"
#include "frontend/files/json_file.h"

static Shard *shard_named(Arena *arena, Checkpoint *checkpoint, const char *name) {
  for (int i = checkpoint->shards.count - 1; i >= 0; i--)
    if (text_equal(checkpoint->shards.items[i]->name, name))
      return checkpoint->shards.items[i];
  Shard *shard = NEW(arena, Shard);
  shard->name = arena_format(arena, "%s", name);
  shard->path = arena_format(arena, "%s%s", checkpoint->folder, name);
  PUSH(arena, checkpoint->shards, shard);
  return shard;
}

static bool read_index(Context *context, Checkpoint *checkpoint) {
  Arena *arena = context->arena;
  Bytes text;
  cJSON *index = json_file_read(context, checkpoint->index, &text);
  const cJSON *map = cJSON_GetObjectItemCaseSensitive(index, "weight_map");
  bool ok =
      cJSON_IsObject(map) || fail(context, "%s is not an index of shards: it has no weight_map", checkpoint->index);
  for (const cJSON *entry = ok ? map->child : NULL; ok && entry; entry = entry->next) {
    const char *name = arena_format(arena, "%s", entry->string), *file = cJSON_GetStringValue(entry);
    if (file && !strchr(file, '/'))
      table_put(&checkpoint->shard_of, arena, name, shard_named(arena, checkpoint, file));
    else
      ok = fail(context, "%s: the shard of '%s' must be a file in the same folder", checkpoint->index, name);
    PUSH(arena, checkpoint->indexed, name);
  }
  cJSON_Delete(index);
  return ok;
}

static bool list_matching(Context *context, const char *folder, const char *pattern, Names *names) {
  Names entries;
  *names = (Names){0};
  bool ok = folder_list(context, folder, &entries);
  EACH (entry, entries)
    if (!fnmatch(pattern, *entry, 0) && !folder_exists(arena_format(context->arena, "%s/%s", folder, *entry)))
      PUSH(context->arena, *names, *entry);
  return ok;
}

static bool has_file(Arena *arena, const Checkpoint *checkpoint, const char *name) {
  return !access(arena_format(arena, "%s%s", checkpoint->folder, name), F_OK);
}

static bool has_no_weights(Context *context, const Checkpoint *checkpoint) {
  Names entries, inner;
  Text holders = text_new(context->arena);
  if (!folder_list(context, checkpoint->folder, &entries))
    return false;
  EACH (entry, entries) {
    const char *path = arena_format(context->arena, "%s%s", checkpoint->folder, *entry);
    if (folder_exists(path) && list_matching(context, path, "*.safetensors", &inner) && inner.count)
      text_join(&holders, ", ", path);
  }
  return fail(context, "the folder %s has no .safetensors file%s%s", checkpoint->path,
              holders.length ? "; name one of: " : "", holders.data);
}

static bool read_folder(Context *context, Checkpoint *checkpoint) {
  Names files, indexes;
  if (!list_matching(context, checkpoint->folder, "*.safetensors.index.json", &indexes) ||
      !list_matching(context, checkpoint->folder, "*.safetensors", &files))
    return false;
  EACH (index, indexes)
    if (!checkpoint->index || text_equal(*index, USUAL_INDEX))
      checkpoint->index = arena_format(context->arena, "%s%s", checkpoint->folder, *index);
  if (indexes.count > 1 && !text_ends_with(checkpoint->index, "/" USUAL_INDEX))
    return fail(context, "%s has both %s and %s; name one", checkpoint->path, indexes.items[0], indexes.items[1]);
  if (checkpoint->index)
    return read_index(context, checkpoint);
  EACH (file, files)
    shard_named(context->arena, checkpoint, *file);
  return checkpoint->shards.count || has_no_weights(context, checkpoint);
}

// In Hugging Face's cache, a model's folder holds each revision under snapshots/, and refs/main names the current one.
static bool enter_snapshot(Context *context, Checkpoint *checkpoint) {
  enum { LARGEST_REFERENCE = 1 << 20 };
  Arena *arena = context->arena;
  if (!has_file(arena, checkpoint, "snapshots") ||
      (!has_file(arena, checkpoint, "blobs") && !has_file(arena, checkpoint, "refs")))
    return true;
  const char *snapshots = arena_format(arena, "%ssnapshots/", checkpoint->folder);
  Bytes reference = {"", 0};
  if (has_file(arena, checkpoint, "refs/main") &&
      !file_read(context, arena_format(arena, "%srefs/main", checkpoint->folder), LARGEST_REFERENCE, &reference))
    return false;
  int length = (int)strcspn(reference.data, " \r\n");
  checkpoint->folder = length ? arena_format(arena, "%s%.*s/", snapshots, length, reference.data) : snapshots;
  return true;
}

static bool open_shard(Context *context, Shard *shard) {
  return shard->is_open || (shard->is_open = safetensors_index(context, shard->path, &shard->contents));
}

static bool start(Context *context, const char *path, Checkpoint *checkpoint) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  *checkpoint = (Checkpoint){.path = path, .folder = arena_copy(context->arena, path, (size_t)(name - path))};
  if (!folder_exists(path))
    return true;
  checkpoint->folder = arena_format(context->arena, "%s%s", path, *name ? "/" : "");
  return enter_snapshot(context, checkpoint);
}

// NULL if config.json has no such string, or cannot be read.
static const char *config_string(Arena *arena, const Checkpoint *checkpoint, const char *key) {
  Bytes text;
  cJSON *config =
      json_file_read(&(Context){.arena = arena}, arena_format(arena, "%sconfig.json", checkpoint->folder), &text);
  const char *value = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(config, key));
  value = value ? arena_format(arena, "%s", value) : NULL;
  cJSON_Delete(config);
  return value;
}

// Only the files that transformers would take from a folder with a config.json.
static bool read_model_folder(Context *context, Checkpoint *checkpoint) {
  Arena *arena = context->arena;
  const char *named = config_string(arena, checkpoint, WEIGHTS_KEY);
  if (named && has_file(arena, checkpoint, named)) {
    if (text_ends_with(named, ".safetensors"))
      return open_shard(context, shard_named(arena, checkpoint, named));
    if (text_ends_with(named, ".safetensors.index.json")) {
      checkpoint->index = arena_format(arena, "%s%s", checkpoint->folder, named);
      return read_index(context, checkpoint);
    }
  }
  bool is_whole = has_file(arena, checkpoint, USUAL_WEIGHTS);
  if (has_file(arena, checkpoint, USUAL_INDEX)) {
    Checkpoint indexed = *checkpoint;
    if (!read_folder(context, &indexed))
      return false;
    // An index that does not list model.safetensors is left from an earlier save, and transformers passes it by.
    if (!is_whole || checkpoint_reads(&indexed, arena_format(arena, "%s" USUAL_WEIGHTS, checkpoint->folder))) {
      *checkpoint = indexed;
      return true;
    }
  }
  Names usual;
  if (!list_matching(context, checkpoint->folder, is_whole ? USUAL_WEIGHTS : "model-*-of-*[0-9].safetensors", &usual))
    return false;
  EACH (file, usual)
    shard_named(arena, checkpoint, *file);
  return usual.count || read_folder(context, checkpoint);
}

bool checkpoint_open(Context *context, const char *path, Checkpoint *checkpoint) {
  Arena *arena = context->arena;
  if (!start(context, path, checkpoint))
    return false;
  if (folder_exists(path)) // An index may be stale. Without one, other inputs may lie beside the weights.
    return has_file(arena, checkpoint, "config.json") && has_file(arena, checkpoint, USUAL_INDEX)
               ? read_model_folder(context, checkpoint)
               : read_folder(context, checkpoint);
  if (text_ends_with(path, ".json")) {
    checkpoint->index = path;
    return read_index(context, checkpoint);
  }
  checkpoint->is_lone_file = true;
  return open_shard(context, shard_named(arena, checkpoint, path + strlen(checkpoint->folder)));
}

bool checkpoint_open_model(Context *context, const char *path, Checkpoint *checkpoint) {
  if (!start(context, path, checkpoint))
    return false;
  return folder_exists(path) && has_file(context->arena, checkpoint, "config.json")
             ? read_model_folder(context, checkpoint)
             : checkpoint_open(context, path, checkpoint);
}

static bool find_by_index(Context *context, const Checkpoint *checkpoint, const char *name,
                          const StoredTensor **found) {
  Shard *shard = table_find(&checkpoint->shard_of, name);
  if (!shard)
    return true;
  if (!shard->is_open && access(shard->path, F_OK))
    return fail(context, "the shard %s is missing; %s says that it holds '%s'", shard->path, checkpoint->index, name);
  return open_shard(context, shard) &&
         ((*found = table_find(&shard->contents.by_name, name)) ||
          fail(context, "'%s' is not in %s, though %s says so", name, shard->path, checkpoint->index));
}

bool checkpoint_find(Context *context, const Checkpoint *checkpoint, const char *name, const StoredTensor **found) {
  *found = NULL;
  if (checkpoint->index)
    return find_by_index(context, checkpoint, name, found);
  EACH (shard, checkpoint->shards) {
    if (!open_shard(context, *shard))
      return false;
    const StoredTensor *here = table_find(&(*shard)->contents.by_name, name);
    if (here && *found)
      return fail(context, "'%s' is in both %s and %s; name one", name, (*found)->path, here->path);
    *found = here ? here : *found;
  }
  return true;
}

bool checkpoints_find(Context *context, Checkpoints checkpoints, const char *name, const StoredTensor **found) {
  *found = NULL;
  for (int i = checkpoints.count - 1; i >= 0 && !*found; i--)
    if (!checkpoint_find(context, &checkpoints.items[i], name, found))
      return false;
  return true;
}

Names checkpoint_names(Arena *arena, const Checkpoint *checkpoint) {
  if (checkpoint->index)
    return checkpoint->indexed;
  Names names = {0};
  EACH (shard, checkpoint->shards)
    EACH (tensor, (*shard)->contents.tensors)
      PUSH(arena, names, (*tensor)->name);
  return names;
}

// Without an index, a name such as model-00001-of-00004.safetensors still tells what its siblings are.
static bool check_siblings(Context *context, const Shard *shard) {
  enum { DIGITS = 5 };
  const char *joint = strstr(shard->name, "-of-");
  if (!joint || joint - shard->name < DIGITS || strspn(joint - DIGITS, "0123456789") != DIGITS)
    return true;
  int stem = (int)(strlen(shard->path) - strlen(joint)) - DIGITS;
  for (long number = 1; number <= strtol(joint + strlen("-of-"), NULL, 10); number++) {
    const char *path = arena_format(context->arena, "%.*s%0*ld%s", stem, shard->path, DIGITS, number, joint);
    if (access(path, F_OK))
      return fail(context, "the shard %s is missing", path);
  }
  return true;
}

bool checkpoint_open_whole(Context *context, const Checkpoint *checkpoint) {
  const StoredTensor *found;
  EACH (name, checkpoint->indexed)
    if (!checkpoint_find(context, checkpoint, *name, &found))
      return false;
  EACH (shard, checkpoint->shards) {
    if (!open_shard(context, *shard) ||
        (!checkpoint->index && !checkpoint->is_lone_file && !check_siblings(context, *shard)))
      return false;
    EACH (tensor, (*shard)->contents.tensors)
      if (!checkpoint_find(context, checkpoint, (*tensor)->name, &found) || (found && found != *tensor))
        return fail(context, "'%s' is in %s, though the index puts it elsewhere", (*tensor)->name, (*shard)->path);
  }
  return true;
}

bool checkpoint_is_one_shard(const Checkpoint *checkpoint) {
  return checkpoint->is_lone_file && !fnmatch("*[0-9]-of-[0-9]*", checkpoint->shards.items[0]->name, 0);
}

bool checkpoint_reads(const Checkpoint *checkpoint, const char *path) {
  bool reads = checkpoint->index && files_are_same(path, checkpoint->index);
  EACH (shard, checkpoint->shards)
    reads |= files_are_same(path, (*shard)->path);
  return reads;
}

// Many a program has a config.json.
static bool is_in_a_models_folder(Arena *arena, const Checkpoint *checkpoint) {
  Names weights;
  return has_file(arena, checkpoint, "config.json") &&
         (config_string(arena, checkpoint, "model_type") ||
          !list_matching(&(Context){.arena = arena}, folder_of(arena, checkpoint->path), "*" USUAL_WEIGHTS "*",
                         &weights) ||
          weights.count);
}

bool checkpoint_has_beside(Arena *arena, const Checkpoint *checkpoint, const char *path) {
  bool has_folder =
      !checkpoint->is_lone_file || checkpoint_is_one_shard(checkpoint) || is_in_a_models_folder(arena, checkpoint);
  const char *folder = folder_exists(checkpoint->path) ? checkpoint->path : folder_of(arena, checkpoint->path);
  return has_folder && folder_holds(arena, folder, path);
}
