#include "ir/base/diagnostic.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { EXCERPT_REACH = 100 };

static bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

static bool ends_line(char byte) { return byte == '\n' || byte == '\r'; }

static int line_start(Position where) {
  int start = where.offset;
  while (start > 0 && !ends_line(where.source->text[start - 1]))
    start--;
  return start;
}

const char *position_text(Arena *arena, Position where) {
  return where.source ? arena_format(arena, "%s:%d:%d", where.source->path, where.line, where.column) : "fp8c";
}

// The line, or a window of a long one, with a caret below. Tabs are repeated so that the caret lines up.
static void print_excerpt(Text *out, Position where) {
  const char *text = where.source->text;
  int start = MAX(line_start(where), where.offset - EXCERPT_REACH);
  int end = where.offset;
  while ((size_t)end < where.source->length && !ends_line(text[end]) && end < where.offset + EXCERPT_REACH)
    end++;
  text_print(out, "\n");
  for (int at = start; at < end; at++)
    text_print(out, "%c", iscntrl((unsigned char)text[at]) && text[at] != '\t' ? '?' : text[at]);
  text_print(out, "\n");
  for (int at = start; at < where.offset; at++)
    if (!continues_character(text[at]))
      text_print(out, "%c", text[at] == '\t' ? '\t' : ' ');
  text_print(out, "^");
  for (int at = where.offset + 1; at < MIN(end, where.offset + where.length); at++)
    if (!continues_character(text[at]))
      text_print(out, "~");
}

static const char *message(Arena *arena, Position where, const char *severity, const char *format, va_list arguments) {
  Text out = text_new(arena);
  text_print(&out, "%s: %s: %s", position_text(arena, where), severity, arena_vformat(arena, format, arguments));
  if (where.source)
    print_excerpt(&out, where);
  return out.data;
}

static void record_warning(Context *context, Position where, const char *format, va_list arguments) {
  if (context->warnings.count == MOST_WARNINGS)
    return;
  const char *warning = message(context->arena, where, "warning", format, arguments);
  EACH (earlier, context->warnings)
    if (text_equal(*earlier, warning))
      return;
  PUSH(context->arena, context->warnings, warning);
}

static void record(Context *context, Position where, const char *format, va_list arguments) {
  if (context->only_warns)
    record_warning(context, where, format, arguments);
  else if (!context->error)
    context->error = message(context->arena, where, "error", format, arguments);
}

void warn_at(Context *context, Position where, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record_warning(context, where, format, arguments);
  va_end(arguments);
}

void print_note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("fp8c: note: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
}

bool fail_at(Context *context, Position where, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(context, where, format, arguments);
  va_end(arguments);
  return false;
}

bool fail(Context *context, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(context, (Position){0}, format, arguments);
  va_end(arguments);
  return false;
}

bool fail_usage(Context *context, const char *format, ...) {
  context->bad_usage |= !context->error;
  va_list arguments;
  va_start(arguments, format);
  record(context, (Position){0}, format, arguments);
  va_end(arguments);
  return false;
}

bool position_is_users(Position where) { return where.source && !where.source->builtin; }

const char *position_brief(Arena *arena, Position where) {
  if (!where.source)
    return "";
  const char *slash = strrchr(where.source->path, '/');
  char *brief = arena_format(arena, "%s:%d", slash ? slash + 1 : where.source->path, where.line);
  for (char *c = brief; *c; c++)
    if (!isalnum((unsigned char)*c) && !strchr(" .:-_+", *c))
      *c = '_';
  return brief;
}
