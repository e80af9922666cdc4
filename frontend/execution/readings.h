// What a step's probes found: the table of --stats, and the first value that --check-finite met.
#pragma once

#include "frontend/cli/options.h"
#include "runtime/fp8c.h"

typedef struct {
  int probe;               // Its index in the descriptor.
  const char *what;        // "NaN" or "infinity".
  const char *coordinates; // Of the element, such as "[3, 5]"; empty for a scalar.
} NonFinite;
typedef LIST(NonFinite) NonFinites;

// In the order in which they arose: the first infinity, unless a NaN came before it, and the first NaN.
NonFinites readings_find_non_finite(Arena *arena, const fp8c_descriptor *descriptor, const int64_t *dimensions,
                                    const fp8c_reading *readings);
// Prints the casts' table, if there are any. Fails if a value was not finite, naming the first.
bool readings_report(Context *context, const Options *options, const fp8c_descriptor *descriptor,
                     const int64_t *dimensions, const fp8c_reading *readings);
