#include "frontend/quantize/config.h"

#include <ctype.h>
#include <string.h>

#include "frontend/files/json_file.h"

// DeepSeek-V3's format.
static const char block_format[] = "{\"quant_method\": \"fp8\", \"fmt\": \"e4m3\", \"activation_scheme\": \"dynamic\","
                                   " \"weight_block_size\": [128, 128]}";

// Takes the strategy of the weights, and of the inputs.
#define E4M3 "\"num_bits\": 8, \"type\": \"float\", \"symmetric\": true"
#define COMPRESSED_FORMAT                                                                                              \
  "{\"quant_method\": \"compressed-tensors\", \"format\": \"float-quantized\","                                        \
  " \"quantization_status\": \"compressed\", \"config_groups\": {\"group_0\": {\"targets\": [\"Linear\"],"             \
  " \"weights\": {" E4M3 ", \"dynamic\": false, \"strategy\": %s},"                                                    \
  " \"input_activations\": {" E4M3 ", \"dynamic\": true, \"strategy\": %s}}}}"

static bool stores_weights_transposed(const char *model_type) {
  static const char *const types[] = {"gpt2", "openai-gpt", "imagegpt", "decision_transformer"};
  bool found = false;
  for (int i = 0; i < COUNT_OF(types); i++)
    found |= text_equal(model_type, types[i]);
  return found;
}

static const char *model_type_of(const cJSON *config) {
  return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(config, "model_type"));
}

bool config_read_wide(Context *context, const char *path, WideConfig *wide) {
  Bytes text = {"{}", 2};
  cJSON *config = path ? json_file_read(context, path, &text) : NULL;
  const char *model_type = model_type_of(config);
  bool ok = !path || config;
  if (cJSON_IsObject(cJSON_GetObjectItemCaseSensitive(config, "quantization_config")))
    ok = fail(context, "%s has a quantization_config: this checkpoint is already quantised", path);
  if (model_type && stores_weights_transposed(model_type))
    ok = fail(context, "%s: %s keeps its weights in Conv1D modules, which transformers cannot load in FP8", path,
              model_type);
  *wide = (WideConfig){.text = text.data};
  for (const cJSON *model = config; model; model = cJSON_GetObjectItemCaseSensitive(model, "text_config"))
    if (model_type_of(model))
      PUSH(context->arena, wide->model_types, arena_format(context->arena, "%s", model_type_of(model)));
  cJSON_Delete(config);
  return ok;
}

// compressed-tensors can scale an input by groups only if they are all whole.
static const char *compressed_format(Arena *arena, Format format) {
  static const char *const weights[] = {[SCALE_PER_CHANNEL] = "\"channel\"",
                                        [SCALE_PER_TENSOR] = "\"tensor\"",
                                        [SCALE_PER_BLOCK] = "\"block\", \"block_structure\": [128, 128]"};
  bool has_groups = format.granularity == SCALE_PER_BLOCK && !format.has_short_block;
  return arena_format(arena, COMPRESSED_FORMAT, weights[format.granularity],
                      has_groups ? "\"group\", \"group_size\": 128" : "\"token\"");
}

const char *config_quantization(Context *context, Format format, Names wide_modules) {
  static const char *const keys_of_wide_modules[][2] = {
      [METHOD_COMPRESSED_TENSORS] = {"ignore"}, [METHOD_FP8] = {"modules_to_not_convert", "ignored_layers"}};
  cJSON *config = cJSON_Parse(format.method == METHOD_FP8 ? block_format : compressed_format(context->arena, format));
  const char *const *keys = keys_of_wide_modules[format.method];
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
