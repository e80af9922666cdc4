// The parts in which a tensor is written: itself alone, or for a stack, each projection of each expert.
#pragma once

#include "frontend/files/safetensors.h"
#include "frontend/quantize/family.h"

typedef struct {
  StoredTensor tensor; // Its name, and its type and shape while wide.
  StoredTensor holder; // The stored bytes that it comes from.
  bool is_transposed;  // Its rows are the holder's columns, from `first_column` on.
  int64_t first_column;
} Part;

typedef LIST(Part) Parts;

Parts parts_whole(Arena *arena, const StoredTensor *tensor);
// None if the stack's name or shape is not one that the family has.
Parts parts_of_stack(Arena *arena, const StoredTensor *stack, Family family);
// NULL after an error.
void *part_read(Context *context, Arena *arena, const Part *part);

// One index of the first axis, under the same name.
StoredTensor expert_slice(const StoredTensor *stack, int64_t expert);
