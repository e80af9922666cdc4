// The config.json of a quantised checkpoint, as transformers and vLLM read it.
#pragma once

#include "frontend/cli/options.h"

// Gives the text of a wide model's config, or refuses a model that cannot be quantised. `path` may be NULL.
const char *config_read_wide(Context *context, const char *path);
// `wide_modules` keep their weights as they are. NULL after an error.
const char *config_quantization(Context *context, Granularity granularity, Names wide_modules);
const char *config_with_quantization(Arena *arena, const char *wide_config, const char *quantization);
