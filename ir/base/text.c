#include "ir/base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

Text text_new(Arena *arena) { return (Text){arena, arena_allocate(arena, 64), 0, 64}; }

static void reserve(Text *text, size_t more) {
  if (text->length + more < text->capacity)
    return;
  text->capacity = 2 * (text->length + more);
  text->data = memcpy(arena_allocate(text->arena, text->capacity), text->data, text->length);
}

void text_append(Text *text, const char *bytes, size_t length) {
  reserve(text, length);
  memcpy(text->data + text->length, bytes, length);
  text->length += length;
}

void text_print(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  reserve(text, length);
  va_start(arguments, format);
  vsnprintf(text->data + text->length, length + 1, format, arguments);
  va_end(arguments);
  text->length += length;
}

void text_join(Text *text, const char *separator, const char *item) {
  text_print(text, "%s%s", text->length ? separator : "", item);
}

bool text_equal(const char *a, const char *b) { return a && b && !strcmp(a, b); }

bool text_starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

bool text_ends_with(const char *text, const char *ending) {
  return strlen(text) >= strlen(ending) && text_equal(text + strlen(text) - strlen(ending), ending);
}

const char *text_from_float(Arena *arena, float value) {
  if (!isfinite(value))
    return isnan(value) ? "nan" : value < 0 ? "-inf" : "inf";
  if (value == truncf(value) && fabsf(value) < 1e9F)
    return arena_format(arena, "%.1f", value);
  char digits[32];
  for (int precision = 1; precision <= 9; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    if ((float)strtod(digits, NULL) == value && strtof(digits, NULL) == value)
      break;
  }
  return arena_format(arena, "%s", digits);
}

enum { LONGEST_SUGGESTION = 64 };

static int edit_distance(const char *a, const char *b) {
  int row[LONGEST_SUGGESTION + 1] = {0};
  int length = (int)strlen(b);
  for (int j = 0; j <= length; j++)
    row[j] = j;
  for (; *a; a++) {
    int diagonal = row[0]++;
    for (int j = 1; j <= length; j++) {
      int best =
          MIN(diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1])), MIN(row[j], row[j - 1]) + 1);
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row[length];
}

void suggestion_consider(Suggestion *suggestion, const char *candidate) {
  if (strlen(candidate) > LONGEST_SUGGESTION || strlen(suggestion->misspelt) > LONGEST_SUGGESTION)
    return;
  int distance = edit_distance(suggestion->misspelt, candidate);
  int tolerated = ((int)strlen(suggestion->misspelt) + 2) / 3;
  if (!text_equal(suggestion->misspelt, candidate) && distance <= tolerated &&
      (!suggestion->best || distance < suggestion->distance)) {
    suggestion->best = candidate;
    suggestion->distance = distance;
  }
}

const char *suggestion_text(Arena *arena, const Suggestion *suggestion) {
  return suggestion->best ? arena_format(arena, "; did you mean '%s'?", suggestion->best) : "";
}

const char *text_c_string(Arena *arena, const char *text) {
  Text literal = text_new(arena);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    text_print(&literal, *c < ' ' || *c > '~' || strchr("\"\\?", *c) ? "\\%03o" : "%c", *c);
  return arena_format(arena, "\"%s\"", literal.data);
}
