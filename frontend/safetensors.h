// The safetensors format: an 8-byte length, a JSON header, then the tensors' bytes.
#pragma once

#include <stdint.h>

#include "codegen/file.h"
#include "ir/table.h"

typedef struct {
  const char *name, *dtype; // The type as the file spells it: a tensor that no graph uses may have any.
  int rank;
  const int64_t *shape;
  int64_t bytes;
  // Where a stored tensor lies. Only the tensors that are needed are ever read.
  const char *path;
  int64_t offset;
  const void *data; // For writing.
} StoredTensor;

// Adds the file's tensors to `tensors`, by name, in place of any that are there.
bool safetensors_index(Context *context, const char *path, Table *tensors);
bool safetensors_read(Context *context, const StoredTensor *tensor, void *data);
// Errors in writing show when the output is committed.
bool safetensors_write(Context *context, const Output *output, const StoredTensor *tensors, int count);

// "BF16[4, 16]"
const char *stored_tensor_text(Arena *arena, const StoredTensor *tensor);
