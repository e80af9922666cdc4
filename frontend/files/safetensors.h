// The safetensors format: an 8-byte length, a JSON header, then the tensors' bytes.
#pragma once

#include <stdint.h>

#include "ir/base/file.h"
#include "ir/base/table.h"

#define LFS_POINTER_START "version "
#define LFS_POINTER_ADVICE "is a Git LFS pointer, not the file itself; fetch that with: git lfs pull"

#define STORED_BYTES "U8"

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

typedef struct {
  LIST(StoredTensor *) tensors;
  Table by_name;
  Table metadata; // Strings, by key.
} Safetensors;

typedef struct {
  const char *key, *value;
} Metadatum;

// Reads and checks the header.
bool safetensors_index(Context *context, const char *path, Safetensors *index);
bool safetensors_read(Context *context, const StoredTensor *tensor, void *data);
// `metadata` is NULL, or ends with a NULL key. Errors in writing show when the output is committed.
bool safetensors_write(Context *context, const Output *output, StoredTensor *tensors, int count,
                       const Metadatum *metadata);
// The same, a tensor at a time. The header sets each tensor's offset; they can then be filled in any order.
bool safetensors_write_header(Context *context, const Output *output, StoredTensor *tensors, int count,
                              const Metadatum *metadata);
bool safetensors_fill(Context *context, const Output *output, const StoredTensor *tensor, const void *data);

// "BF16[4, 16]"
const char *stored_tensor_text(Arena *arena, const StoredTensor *tensor);
