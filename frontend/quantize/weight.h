// One weight in e4m3, by the formula of the recipes.
#pragma once

#include "frontend/cli/options.h"
#include "frontend/files/safetensors.h"

typedef struct {
  uint8_t *codes;
  float *scales;   // What the codes are multiplied by, to dequantise them.
  double decibels; // The weight's norm over its error's.
} QuantizedWeight;

// How a checkpoint describes the scales of this weight.
StoredTensor weight_scales_entry(Arena *arena, const StoredTensor *weight, Granularity granularity);
// `arena` gets the result, and a copy of the weight.
bool weight_quantize(Context *context, Arena *arena, const StoredTensor *weight, Granularity granularity,
                     QuantizedWeight *result);
