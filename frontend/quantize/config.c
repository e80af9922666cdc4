#include "frontend/quantize/config.h"

#include <ctype.h>
#include <string.h>

#include "frontend/files/checkpoint.h"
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

static const char *model_type_of(const cJSON *config) {
  return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(config, "model_type"));
}

// A model of several parts has a configuration for each, at any depth. `keys` leads to this one.
static bool read_parts(Context *context, const char *path, const char *keys, const cJSON *config, Names *model_types) {
  Arena *arena = context->arena;
  if (model_type_of(config))
    PUSH(arena, *model_types, arena_format(arena, "%s", model_type_of(config)));
  for (const cJSON *part = config->child; part; part = part->next) {
    if (!cJSON_IsObject(part))
      continue;
    if (text_equal(part->string, "quantization_config") || text_equal(part->string, "compression_config"))
      return fail(context, "%s has a %s%s: this checkpoint is already quantised", path, keys, part->string);
    if (!read_parts(context, path, arena_format(arena, "%s%s.", keys, part->string), part, model_types))
      return false;
  }
  return true;
}

bool config_read_wide(Context *context, const char *path, WideConfig *wide) {
  *wide = (WideConfig){.text = "{}"};
  if (!path)
    return true;
  Bytes text;
  cJSON *config = json_file_read(context, path, &text);
  if (!config)
    return false;
  wide->text = text.data;
  const char *model_type = model_type_of(config), *refusal = model_type ? quirks_refusal(model_type) : NULL;
  bool ok = read_parts(context, path, "", config, &wide->model_types) &&
            (!refusal || fail(context, "%s: %s %s", path, model_type, refusal));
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

static void add_list(cJSON *config, const char *key, Names names) {
  cJSON *array = cJSON_AddArrayToObject(config, key);
  EACH (name, names)
    cJSON_AddItemToArray(array, cJSON_CreateString(*name));
}

const char *config_quantization(Context *context, Format format, WideList wide) {
  Arena *arena = context->arena;
  bool is_fp8 = format.method == METHOD_FP8;
  Names all = {0};
  EACH (module, wide.modules)
    PUSH(arena, all, *module);
  EACH (pattern, wide.patterns)
    PUSH(arena, all, arena_format(arena, "%s%s", is_fp8 ? "" : "re:", *pattern));
  cJSON *config = cJSON_Parse(is_fp8 ? block_format : compressed_format(arena, format));
  add_list(config, is_fp8 ? "modules_to_not_convert" : "ignore", all);
  if (is_fp8) // vLLM's key, which takes no patterns.
    add_list(config, "ignored_layers", wide.modules);
  return json_text(context, config);
}

const char *config_with_weights(Arena *arena, const char *config, const char *file) {
  Text changed = text_new(arena);
  for (const char *key; (key = strstr(config, "\"" WEIGHTS_KEY "\""));) {
    const char *after = key + strlen("\"" WEIGHTS_KEY "\""), *value = after + strspn(after, ": \t\r\n"), *end = value;
    cJSON *name = *value == '"' ? cJSON_ParseWithOpts(value, &end, false) : NULL;
    text_print(&changed, name ? "%.*s\"%s\"" : "%.*s", (int)(value - config), config, file);
    config = name ? end : value;
    cJSON_Delete(name);
  }
  text_print(&changed, "%s", config);
  return changed.data;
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
