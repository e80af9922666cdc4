// What a model is compiled for.
#pragma once

#include "ir/base/diagnostic.h"
#include "runtime/program.h"

typedef struct {
  bool cpu;
  int count, architectures[MAX_TARGETS];
} Targets;

// A list such as "sm_89,sm_90", or "cpu" alone.
bool targets_parse(Context *context, const char *list, Targets *targets);
// The GPU present, else sm_90.
Targets targets_default(void);
// Whether cuBLASLt has row and block scales on all of them. The cpu target stands in for sm_90.
bool targets_have_scale_modes(const Targets *targets);
const char *targets_text(Arena *arena, const Targets *targets);
