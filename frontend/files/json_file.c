#include "frontend/files/json_file.h"

#include <string.h>

#include "frontend/files/safetensors.h"

enum { LARGEST_FILE = 100 << 20 };

// Python writes NaN and Infinity, which JSON lacks. Nothing here needs their values.
static const char *without_non_finite_numbers(Arena *arena, const Bytes *text) {
  static const char *const words[] = {"Infinity", "NaN"};
  char *copy = arena_copy(arena, text->data, text->bytes);
  for (int i = 0; i < COUNT_OF(words); i++)
    for (char *word = copy; (word = strstr(word, words[i]));)
      memset(word, '1', strlen(words[i]));
  return copy;
}

cJSON *json_file_read(Context *context, const char *path, Bytes *text) {
  if (!file_read(context, path, LARGEST_FILE, text))
    return NULL;
  cJSON *json = cJSON_ParseWithOpts(text->data, NULL, true);
  json = json ? json : cJSON_ParseWithOpts(without_non_finite_numbers(context->arena, text), NULL, true);
  if (cJSON_IsObject(json))
    return json;
  cJSON_Delete(json);
  bool is_pointer = !strncmp(text->data, LFS_POINTER_START, strlen(LFS_POINTER_START));
  fail(context, "%s %s", path, is_pointer ? LFS_POINTER_ADVICE : "does not hold a JSON object");
  return NULL;
}

const char *json_text(Context *context, cJSON *json) {
  char *printed = cJSON_Print(json);
  const char *text = printed ? arena_format(context->arena, "%s", printed) : NULL;
  cJSON_free(printed);
  cJSON_Delete(json);
  if (!text)
    fail(context, "out of memory");
  return text;
}

bool json_file_write(Context *context, const char *path, cJSON *json) {
  const char *text = json_text(context, json);
  return text && file_write(context, path, arena_format(context->arena, "%s\n", text), strlen(text) + 1);
}

cJSON *json_add_object(cJSON *array) {
  cJSON *object = cJSON_CreateObject();
  cJSON_AddItemToArray(array, object);
  return object;
}
