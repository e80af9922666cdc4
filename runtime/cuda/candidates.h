// Which of the algorithms that cuBLASLt suggests a GEMM takes.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/gemm_call.h"

// What the choice looks at in one suggestion.
typedef struct {
  bool failed;
  int32_t id, splits;
  uint32_t tile;
} Traits;

// An index into `suggestions`, or -1 if none will do. A call's candidate that does not exist means the first.
int candidates_pick(const GemmCall *call, const Traits *suggestions, int count, bool ranks_tiles);
