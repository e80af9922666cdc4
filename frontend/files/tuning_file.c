#include "frontend/files/tuning_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ir/base/file.h"

#define FORMAT_NAME "fp8c tuning "
#define FIRST_LINE FORMAT_NAME "1"

enum { LARGEST_FILE = 1 << 20 };

void tunings_put(Arena *arena, Tunings *tunings, Tuning tuning) {
  EACH (earlier, *tunings)
    if (text_equal(earlier->gemm_key, tuning.gemm_key)) {
      *earlier = tuning;
      return;
    }
  PUSH(arena, *tunings, tuning);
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

bool tuning_file_read(Context *context, const char *path, Tunings *tunings) {
  Bytes file;
  if (!file_read(context, path, LARGEST_FILE, &file))
    return false;
  char *rest, *line = strtok_r(file.data, "\r\n", &rest);
  if (!text_equal(line, FIRST_LINE))
    return fail(context, "%s %s", path,
                line && !strncmp(line, FORMAT_NAME, strlen(FORMAT_NAME)) ? "is a tuning file from a newer fp8c"
                                                                         : "is not a tuning file; fp8c tune makes one");
  while ((line = strtok_r(NULL, "\r\n", &rest))) {
    Tuning tuning;
    if (!parse_line(line, &tuning))
      return fail(context, "%s: expected a candidate from 1 to %d and a GEMM, not: %.100s", path, GEMM_CANDIDATES,
                  line);
    tunings_put(context->arena, tunings, tuning);
  }
  return true;
}

bool tuning_file_write(Context *context, const char *path, Tunings tunings) {
  Text text = text_new(context->arena);
  text_print(&text, FIRST_LINE "\n");
  EACH (tuning, tunings)
    text_print(&text, "%d %s\n", tuning->candidate, tuning->gemm_key);
  return file_write(context, path, text.data, text.length);
}
