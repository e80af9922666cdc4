// A state file is a safetensors file of a model's state tensors. Its metadata holds the format's version, and says
// which model it belongs to, and which layer of a checkpoint.
#pragma once

#include "frontend/files/safetensors.h"
#include "runtime/program.h"

typedef struct {
  const char *path;
  const char *prefix; // Under which the model's inputs were found; may be empty.
  int seen;           // The file that the step started from, or -1. Held open, so that no other can take its inode.
} StateFile;

// Sets `stored[i]` for each state tensor i, unless the file does not exist yet.
bool state_file_find(Context *context, StateFile *file, const fp8c_descriptor *descriptor, const StoredTensor **stored);
const Metadatum *state_file_metadata(Arena *arena, const StateFile *file, const fp8c_descriptor *descriptor);
// Commits the outputs, of which the last is the new state. It fails if another run has replaced the file meanwhile.
bool state_file_commit(Context *context, const StateFile *file, Output *outputs, int count);
