// Experts in the form that transformers loads. Those that have no such form in FP8 stay wide, and a note says why.
#pragma once

#include "frontend/quantize/choice.h"

// The module whose experts this weight belongs to, as one expert's matrix or as a stack. NULL for any other tensor.
const char *experts_module_of(Arena *arena, const StoredTensor *tensor);
// Revises what the filter chose for the experts, and the format if they need another.
bool experts_arrange(Context *context, Names model_types, Choices *choices);
