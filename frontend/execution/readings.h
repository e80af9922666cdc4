// What a step's probes found, for people.
#pragma once

#include "frontend/cli/options.h"
#include "runtime/fp8c.h"

// Prints the casts' table, if there are any. Fails if a value was not finite, naming the first.
bool readings_report(Context *context, const Options *options, const fp8c_descriptor *descriptor,
                     const int64_t *dimensions, const fp8c_reading *readings);
