#include "frontend/quantize/config.h"

#include <ctype.h>
#include <string.h>

#include "frontend/files/json_file.h"

// Block scales are in DeepSeek-V3's format. For the others, only compressed-tensors is read by both libraries.
static const char block_format[] = "{\"quant_method\": \"fp8\", \"fmt\": \"e4m3\", \"activation_scheme\": \"dynamic\","
                                   " \"weight_block_size\": [128, 128]}";
#define COMPRESSED_FORMAT(strategy)                                                                                    \
  "{\"quant_method\": \"compressed-tensors\", \"format\": \"float-quantized\", \"quantization_status\": "              \
  "\"compressed\","                                                                                                    \
  " \"config_groups\": {\"group_0\": {\"targets\": [\"Linear\"],"                                                      \
  " \"weights\": {\"num_bits\": 8, \"type\": \"float\", \"symmetric\": true, \"dynamic\": false, \"strategy\": "       \
  "\"" strategy "\"},"                                                                                                 \
  " \"input_activations\": {\"num_bits\": 8, \"type\": \"float\", \"symmetric\": true, \"dynamic\": true, "            \
  "\"strategy\": \"token\"}}}}"

static bool stores_weights_transposed(const char *model_type) {
  static const char *const types[] = {"gpt2", "openai-gpt", "imagegpt", "decision_transformer"};
  bool found = false;
  for (int i = 0; i < COUNT_OF(types); i++)
    found |= text_equal(model_type, types[i]);
  return found;
}

const char *config_read_wide(Context *context, const char *path) {
  Bytes text = {"{}", 2};
  cJSON *config = path ? json_file_read(context, path, &text) : NULL;
  const char *model_type = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(config, "model_type"));
  bool ok = !path || config;
  if (cJSON_IsObject(cJSON_GetObjectItemCaseSensitive(config, "quantization_config")))
    ok = fail(context, "%s has a quantization_config: this checkpoint is already quantised", path);
  if (model_type && stores_weights_transposed(model_type))
    ok = fail(context, "%s: %s keeps its weights in Conv1D modules, which transformers cannot load in FP8", path,
              model_type);
  cJSON_Delete(config);
  return ok ? text.data : NULL;
}

const char *config_quantization(Context *context, Granularity granularity, Names wide_modules) {
  static const struct {
    const char *json, *keys_of_wide_modules[2];
  } formats[] = {[SCALE_PER_CHANNEL] = {COMPRESSED_FORMAT("channel"), {"ignore"}},
                 [SCALE_PER_TENSOR] = {COMPRESSED_FORMAT("tensor"), {"ignore"}},
                 [SCALE_PER_BLOCK] = {block_format, {"modules_to_not_convert", "ignored_layers"}}};
  cJSON *config = cJSON_Parse(formats[granularity].json);
  const char *const *keys = formats[granularity].keys_of_wide_modules;
  for (int i = 0; config && i < 2 && keys[i]; i++)
    if (!cJSON_AddItemToObject(config, keys[i], cJSON_CreateStringArray(wide_modules.items, wide_modules.count))) {
      cJSON_Delete(config);
      config = NULL;
    }
  return json_text(context, config);
}

// The user's text stays as it is: printing it again would turn 1.0 into 1, and loaders tell those apart.
const char *config_with_quantization(Arena *arena, const char *wide_config, const char *quantization) {
  const char *end = strrchr(wide_config, '}');
  while (isspace((unsigned char)end[-1]))
    end--;
  Text config = text_new(arena);
  text_print(&config, "%.*s%s\n  \"quantization_config\": ", (int)(end - wide_config), wide_config,
             end[-1] == '{' ? "" : ",");
  for (const char *c = quantization; *c; c++)
    text_print(&config, *c == '\n' ? "\n  " : *c != '\t' ? "%c" : c[-1] == ':' ? " " : "  ", *c);
  text_print(&config, "\n}\n");
  return config.data;
}
