// What transformers does with the experts of each family of models, which decides the form that FP8 experts need.
#pragma once

#include "frontend/files/expert_names.h"

typedef enum {
  EXPERTS_UNKNOWN,
  EXPERTS_MERGED,     // It reads scales only beside a tensor for each expert, and merges those into stacks.
  EXPERTS_AS_LINEARS, // Its stacks are [E, K, N]. Under compressed-tensors it wants linears in their place.
  EXPERTS_UNSCALED,   // It reads only stacks, and never their scales.
} ExpertLoading;

typedef struct {
  ExpertLoading loading;
  Spelling spelling;
} Family;

// `model_types` are those of the model and of its parts.
Family family_of(Arena *arena, Names model_types);
