// The config.json of a quantised checkpoint, as transformers and vLLM read it.
#pragma once

#include "frontend/quantize/wide_list.h"

typedef struct {
  const char *text;
  Names model_types; // The model's, and those of its parts.
} WideConfig;

// Refuses a model that cannot be quantised. `path` may be NULL.
bool config_read_wide(Context *context, const char *path, WideConfig *wide);
// NULL after an error.
const char *config_quantization(Context *context, Format format, WideList wide);
// If the config names the file of its weights, it then names this one.
const char *config_with_weights(Arena *arena, const char *config, const char *file);
const char *config_with_quantization(Arena *arena, const char *wide_config, const char *quantization);
