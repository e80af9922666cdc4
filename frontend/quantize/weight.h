// One weight in e4m3, by the formula of the recipes.
#pragma once

#include "frontend/quantize/format.h"
#include "frontend/quantize/part.h"

// The squared norms of a weight and of its error.
typedef struct {
  double signal, noise;
} Fidelity;

typedef struct {
  uint8_t *codes;
  float *scales; // What the codes are multiplied by, to dequantise them.
  Fidelity fidelity;
} QuantizedWeight;

// Not empty, and of a type that can be quantised.
bool is_wide_tensor(const StoredTensor *tensor);
bool is_linear_weight(const StoredTensor *tensor);
// The module whose experts this weight belongs to, as one expert's matrix or as a stack. NULL for any other tensor.
const char *experts_module_of(Arena *arena, const StoredTensor *tensor);
// How a checkpoint describes this weight's codes, and their scales.
StoredTensor weight_codes_entry(const StoredTensor *weight);
StoredTensor weight_scales_entry(Arena *arena, const StoredTensor *weight, Format format);

// `arena` gets the result, and a copy of the weight.
bool weight_quantize(Context *context, Arena *arena, const Part *part, Format format, QuantizedWeight *result);
// The same for one expert of a stack, with no scale.
bool weight_cast_expert(Context *context, Arena *arena, const StoredTensor *stack, int64_t expert,
                        QuantizedWeight *result);

double fidelity_decibels(Fidelity fidelity);
