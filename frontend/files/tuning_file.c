#include "frontend/files/tuning_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ir/base/file.h"

#define FORMAT_NAME "fp8c tuning "
#define FIRST_LINE FORMAT_NAME "1"
#define SIZES_START ", mnk "

enum { LARGEST_FILE = 1 << 20 };

void tunings_put(Arena *arena, Tunings *tunings, Tuning tuning) {
  EACH (earlier, *tunings)
    if (text_equal(earlier->gemm_key, tuning.gemm_key)) {
      *earlier = tuning;
      return;
    }
  PUSH(arena, *tunings, tuning);
}

// Takes the next line off `*rest`, with one space between its words and none around them.
static char *next_line(Arena *arena, char **rest) {
  size_t length = strcspn(*rest, "\r\n");
  char *words = arena_copy(arena, *rest, length), *more;
  *rest += length + (text_starts_with(*rest + length, "\r\n") ? 2 : (*rest)[length] != 0);
  Text line = text_new(arena);
  for (const char *word = strtok_r(words, " \t", &more); word; word = strtok_r(NULL, " \t", &more))
    text_join(&line, " ", word);
  return line.data;
}

static bool parse_line(char *line, Tuning *tuning) {
  char *key;
  long candidate = strtol(line, &key, 10);
  bool valid = candidate >= 1 && candidate <= GEMM_CANDIDATES && *key++ == ' ';
  for (const char *c = key; valid && *c; c++)
    valid = isprint((unsigned char)*c) && !strchr("\"\\?", *c);
  *tuning = (Tuning){key, (int)candidate};
  return valid;
}

static bool parse_sizes(const char *key, int64_t sizes[3]) {
  char *next = strstr(key, SIZES_START);
  if (!next)
    return false;
  next += strlen(SIZES_START);
  for (int i = 0; i < 3; i++) {
    if (!isdigit((unsigned char)next[*next == ' ']))
      return false;
    sizes[i] = strtoll(next, &next, 10);
  }
  return strstr(key, " -> ") && strstr(next, ", on ");
}

bool tuning_file_read(Context *context, const char *path, Tunings *tunings) {
  Bytes file;
  if (!file_read(context, path, LARGEST_FILE, &file))
    return false;
  bytes_skip_byte_order_mark(&file);
  char *rest = file.data, *line = "";
  int number = 0;
  for (; *rest && !*line; number++)
    line = next_line(context->arena, &rest);
  if (!text_equal(line, FIRST_LINE))
    return fail(context, "%s %s", path,
                text_starts_with(line, FORMAT_NAME) ? "is a tuning file from a newer fp8c"
                                                    : "is not a tuning file; fp8c tune makes one");
  while (*rest) {
    number++;
    Tuning tuning;
    int64_t sizes[3];
    if (!*(line = next_line(context->arena, &rest)))
      continue;
    if (!parse_line(line, &tuning))
      return fail(context, "%s:%d: expected a candidate from 1 to %d and a GEMM, not: %.100s", path, number,
                  GEMM_CANDIDATES, line);
    if (!parse_sizes(tuning.gemm_key, sizes))
      warn_at(context, (Position){0}, "%s:%d: no GEMM is described like this, so it is never used: %.100s", path,
              number, line);
    tunings_put(context->arena, tunings, tuning);
  }
  return true;
}

static bool may_equal(Size size, int64_t value) {
  return size.extent.powers || MAX(size_estimate(size), size.least) == (double)value;
}

bool tunings_may_apply(const Plan *plan, bool on_cpu) {
  EACH (tuning, plan->tunings) {
    int64_t sizes[3];
    if (!parse_sizes(tuning->gemm_key, sizes) || text_ends_with(tuning->gemm_key, ", on cpu") != on_cpu)
      continue;
    EACH (launch, plan->launches)
      if (launch->kind == LAUNCH_GEMM && may_equal(launch->gemm.rows, sizes[0]) &&
          may_equal(launch->gemm.columns, sizes[1]) && may_equal(launch->gemm.inner, sizes[2]))
        return true;
  }
  return false;
}

bool tuning_file_write(Context *context, const char *path, Tunings tunings) {
  Text text = text_new(context->arena);
  text_print(&text, FIRST_LINE "\n");
  EACH (tuning, tunings)
    text_print(&text, "%d %s\n", tuning->candidate, tuning->gemm_key);
  return file_write(context, path, text.data, text.length);
}
