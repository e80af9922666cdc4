// Source positions and errors. Only a compilation's first error is kept, since later ones tend to follow from it.
#pragma once

#include "ir/base/text.h"

typedef struct {
  const char *path, *text;
  size_t length;
  bool builtin; // Errors in built-in sources are reported at the user's call.
} Source;

typedef struct {
  const Source *source;
  int line, column; // From 1. Columns count characters.
  int offset, length;
} Position;

// What a whole compilation shares: its memory, its first error, and its warnings.
typedef struct {
  Arena *arena;
  const char *error;
  bool bad_usage;  // The command line is at fault, not a file.
  bool only_warns; // Code that never runs is being checked, so each error becomes a warning.
  Names warnings;
} Context;

// Each records an error and returns false.
bool fail_at(Context *context, Position where, const char *format, ...) PRINTF_LIKE(3);
bool fail(Context *context, const char *format, ...) PRINTF_LIKE(2);
bool fail_usage(Context *context, const char *format, ...) PRINTF_LIKE(2);
// Warnings are shown only on success, since an error may repeat one. Each is kept once, up to MOST_WARNINGS.
enum { MOST_WARNINGS = 20 };
void warn_at(Context *context, Position where, const char *format, ...) PRINTF_LIKE(3);
// Goes to standard error at once.
void print_note(const char *format, ...) PRINTF_LIKE(1);

// How a message starts: "model.ir:7:3", or "fp8c" if it has no place.
const char *position_text(Arena *arena, Position where);
// Whether it lies in a user's file, and not in a built-in source.
bool position_is_users(Position where);
// "model.ir:7", without folders, and safe inside a comment of any language that we emit.
const char *position_brief(Arena *arena, Position where);
