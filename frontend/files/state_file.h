// A state file is a safetensors file of a model's state tensors. Its metadata holds the format's version, and says
// which model it belongs to.
#pragma once

#include "frontend/files/safetensors.h"
#include "runtime/program.h"

// Sets `stored[i]` for each state tensor i, unless the file does not exist yet.
bool state_file_find(Context *context, const char *path, const fp8c_descriptor *descriptor,
                     const StoredTensor **stored);
const Metadatum *state_file_metadata(Arena *arena, const fp8c_descriptor *descriptor);
