// A command never writes over its inputs, or twice to one file.
#pragma once

#include "frontend/cli/options.h"

// `header` is one more file to be written, or NULL.
bool clashes_check(Context *context, const Options *options, const char *header);
