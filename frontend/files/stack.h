// A stack of experts, put together from checkpoints that hold a tensor for each expert.
#pragma once

#include "frontend/files/checkpoint.h"

typedef struct {
  const StoredTensor *tensor;
  int64_t copies; // More than 1 where a weight's only scale stands for a scale on each of its rows.
} StackPiece;

typedef struct {
  StoredTensor whole; // Its name, type and shape. It lies in no file.
  LIST(StackPiece) pieces;
} Stack;

// `name` is an expert's tensor without its number, or transformers' name for the stack. `rank` is the rank that the
// caller wants. The stack has no pieces if no expert has such a tensor.
bool stack_find(Context *context, Checkpoints checkpoints, const char *name, int rank, Stack *stack);
bool stack_read(Context *context, const Stack *stack, void *data);
