// Loaders take a linear for FP8 unless config.json lists it as wide. They see it under its name in the loaded model,
// which may have another prefix than in the file, so the list has both names and patterns.
#pragma once

#include "frontend/quantize/choice.h"

typedef struct {
  Names modules;
  Names patterns; // Python's regular expressions, for a module's whole name.
} WideList;

// Nothing in it matches a module that has scales.
WideList wide_list(Arena *arena, const Choices *choices);
