// A growing string, and small string helpers.
#pragma once

#include <stdbool.h>

#include "ir/base/arena.h"

typedef struct {
  Arena *arena;
  char *data;
  size_t length, capacity;
} Text;

typedef LIST(const char *) Names;

Text text_new(Arena *arena);
void text_append(Text *text, const char *bytes, size_t length);
void text_print(Text *text, const char *format, ...) PRINTF_LIKE(2);
// Appends `item`, after `separator` unless the text is empty.
void text_join(Text *text, const char *separator, const char *item);

bool text_equal(const char *a, const char *b);
bool text_starts_with(const char *text, const char *start);
bool text_ends_with(const char *text, const char *ending);
// The shortest decimal that reads back as `value`. It always holds a point or an exponent.
const char *text_from_float(Arena *arena, float value);

// As a string literal of C.
const char *text_c_string(Arena *arena, const char *text);

// Tracks the candidate nearest to a misspelt name.
typedef struct {
  const char *misspelt, *best;
  int distance;
} Suggestion;

void suggestion_consider(Suggestion *suggestion, const char *candidate);
// "; did you mean 'x'?", or nothing when no candidate was close.
const char *suggestion_text(Arena *arena, const Suggestion *suggestion);
