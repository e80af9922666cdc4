// What becomes of each tensor of a checkpoint.
#pragma once

#include "frontend/quantize/format.h"
#include "frontend/quantize/part.h"
#include "frontend/quantize/quirks.h"

typedef enum { KEPT, SCALED_FP8, UNSCALED_FP8 } Encoding;

typedef struct {
  const StoredTensor *tensor;
  Encoding encoding;
  Parts parts;
  const char *why_wide; // For a note; NULL if that needs no explaining.
} Choice;

typedef struct {
  Format format;
  Family family;
  Quirks quirks;
  bool has_model_type, has_experts;
  LIST(Choice) tensors; // In the order of the shards, and of each one's tensors.
  Names notes;
} Choices;

void choice_keep_wide(Arena *arena, Choice *choice, const char *why);
// A note for each reason, with the first weight that it holds for.
void choices_explain_wide(Arena *arena, Choices *choices);
