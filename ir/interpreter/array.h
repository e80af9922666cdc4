// How the interpreter holds a node's value.
#pragma once

#include <string.h>

#include "ir/graph/graph.h"

// Every element is a float that the node's type holds exactly. An i32 is there with its own bits.
typedef struct {
  int rank;
  int64_t count, sizes[MAX_RANK], strides[MAX_RANK];
  float *values;
} Array;

// One array for each expert, one after the other; or just one, which all experts share.
typedef struct Arrays {
  float *values;
  int64_t count;
  int parts;
  Array *part;
} Arrays;

static inline int32_t index_at(const float *values, int64_t at) {
  int32_t index;
  memcpy(&index, values + at, sizeof index);
  return index;
}

static inline void set_index(float *values, int64_t at, int32_t index) { memcpy(values + at, &index, sizeof index); }
