// Refuses a command line that would write over one of its inputs, or write two outputs to one file.
#pragma once

#include "frontend/cli/options.h"

// `header` is one more file to be written, or NULL.
bool clashes_check(Context *context, const Options *options, const char *header);
