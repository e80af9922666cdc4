// Tensors by name, from a safetensors file, an index of shards, or a folder of either.
#pragma once

#include "frontend/files/safetensors.h"

#define USUAL_WEIGHTS "model.safetensors"
#define USUAL_INDEX USUAL_WEIGHTS ".index.json"
#define WEIGHTS_KEY "transformers_weights" // In config.json, it names a file or an index in place of the usual ones.

typedef struct {
  const char *name, *path;
  bool is_open;
  Safetensors contents;
} Shard;

typedef struct {
  const char *path;
  const char *folder; // Ends with a slash, or is empty.
  const char *index;  // NULL if there is none.
  bool is_lone_file;  // `path` names one safetensors file, not an index or a folder.
  LIST(Shard *) shards;
  Table shard_of; // By tensor, from the index.
  Names indexed;  // The tensors that the index lists.
} Checkpoint;

typedef LIST(Checkpoint) Checkpoints;

// With an index, no shard is opened until it is needed. A model's index that transformers passes by is passed by.
bool checkpoint_open(Context *context, const char *path, Checkpoint *checkpoint);
// The same, but in a folder with a config.json it takes only the files that transformers would, and no second copy.
bool checkpoint_open_model(Context *context, const char *path, Checkpoint *checkpoint);
// Sets *found to NULL if there is no such tensor.
bool checkpoint_find(Context *context, const Checkpoint *checkpoint, const char *name, const StoredTensor **found);
// The same among several checkpoints, where a later one's tensor wins.
bool checkpoints_find(Context *context, Checkpoints checkpoints, const char *name, const StoredTensor **found);
// The tensors of the index. Without one, those of the open shards: after any search, that is all of them.
Names checkpoint_names(Arena *arena, const Checkpoint *checkpoint);
// Opens every shard, and checks that none is missing and that each tensor is in just one.
bool checkpoint_open_whole(Context *context, const Checkpoint *checkpoint);

// Whether it is a lone file with a name such as model-00001-of-00004.safetensors.
bool checkpoint_is_one_shard(const Checkpoint *checkpoint);
// Whether `path` is its index or one of its shards.
bool checkpoint_reads(const Checkpoint *checkpoint, const char *path);
// Whether `path` lies in its folder, as config.json does. A lone file has a folder only if it is one shard of
// several, or has a model's config.json beside it.
bool checkpoint_has_beside(Arena *arena, const Checkpoint *checkpoint, const char *path);
