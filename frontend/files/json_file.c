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

static Position position_at(Arena *arena, const char *path, const Bytes *text, size_t offset) {
  Source *source = NEW(arena, Source);
  *source = (Source){path, text->data, text->bytes, false};
  Position where = {source, .line = 1, .column = 1, .offset = (int)offset};
  for (const char *c = text->data; c < text->data + offset; c++) {
    where.line += *c == '\n';
    where.column = *c == '\n' ? 1 : where.column + ((*c & 0xc0) != 0x80);
  }
  return where;
}

cJSON *json_file_read_any(Context *context, const char *path, Bytes *text) {
  if (!file_read(context, path, LARGEST_FILE, text))
    return NULL;
  bytes_skip_byte_order_mark(text);
  const char *parsed = text->data, *end;
  cJSON *json = cJSON_ParseWithOpts(parsed, &end, true);
  if (!json)
    json = cJSON_ParseWithOpts(parsed = without_non_finite_numbers(context->arena, text), &end, true);
  if (json)
    return json;
  if (text_starts_with(text->data, LFS_POINTER_START))
    fail(context, "%s %s", path, LFS_POINTER_ADVICE);
  else
    fail_at(context, position_at(context->arena, path, text, (size_t)(end - parsed)), "this is not valid JSON");
  return NULL;
}

cJSON *json_file_read(Context *context, const char *path, Bytes *text) {
  cJSON *json = json_file_read_any(context, path, text);
  if (cJSON_IsObject(json))
    return json;
  cJSON_Delete(json);
  fail(context, "%s does not hold a JSON object", path);
  return NULL;
}

// The length of the character at `text`, or 0 if that is not UTF-8.
static int character_bytes(const unsigned char *text) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  int bytes = *text < 0x80 ? 1 : *text < 0xc0 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : *text < 0xf8 ? 4 : 0;
  uint32_t code = *text & 0x7fU >> bytes;
  for (int i = 1; i < bytes; i++) {
    if ((text[i] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  return code >= least[bytes] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? bytes : 0;
}

// JSON is UTF-8, but a file's name or a comment can be any bytes.
static const char *as_utf8(Arena *arena, const char *bytes) {
  static const char replacement[] = "\ufffd";
  Text text = text_new(arena);
  for (int length; *bytes; bytes += MAX(length, 1)) {
    length = character_bytes((const unsigned char *)bytes);
    text_append(&text, length ? bytes : replacement, length ? (size_t)length : strlen(replacement));
  }
  return text.data;
}

const char *json_text(Context *context, cJSON *json) {
  char *printed = cJSON_Print(json);
  const char *text = printed ? as_utf8(context->arena, printed) : NULL;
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
