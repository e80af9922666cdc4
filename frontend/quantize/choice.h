// What becomes of each tensor of a checkpoint.
#pragma once

#include "frontend/quantize/format.h"
#include "frontend/quantize/part.h"

typedef enum { KEPT, SCALED_FP8, UNSCALED_FP8 } Encoding;

typedef struct {
  const StoredTensor *tensor;
  Encoding encoding;
  Parts parts;
} Choice;

typedef struct {
  Format format;
  LIST(Choice) tensors; // In the order of the shards, and of each one's tensors.
  Names wide_modules;
  Names notes;
} Choices;
