// How checkpoints name the weights of a mixture of experts. They hold either a tensor for each expert, such as
// `mlp.experts.7.down_proj.weight`, or a stack of all the experts, such as `mlp.experts.down_proj`.
#pragma once

#include "ir/base/text.h"

enum { NO_EXPERT = -1 };

typedef struct {
  const char *module; // "mlp.experts"
  int expert;         // 7, or NO_EXPERT
  const char *rest;   // "down_proj.weight"
} ExpertName;

// False if no part of the name is `experts`.
bool expert_name_parse(Arena *arena, const char *name, ExpertName *parsed);
const char *expert_name_text(Arena *arena, ExpertName name);

// What one expert calls its gate, up and down projections.
typedef enum { SPELLING_PROJ, SPELLING_W123, SPELLING_COUNT } Spelling;

// A stack as transformers names it. An expert's rows are those of these projections, one after the other.
typedef struct {
  const char *name;
  int projection_count;
  const char *projections[SPELLING_COUNT][2];
} StackKind;

// The stack that `rest` names, with or without a suffix such as `_scale`. NULL if there is none.
const StackKind *stack_kind_of(const char *rest);
