#include "frontend/cli/progress.h"

#include <stdio.h>
#include <unistd.h>

enum { BAR_WIDTH = 40 };

static double share_done(const Progress *progress) {
  return progress->total > 0 ? progress->done / progress->total : 1;
}

static void draw(const Progress *progress) {
  char bar[BAR_WIDTH + 1] = {0};
  for (int i = 0; i < BAR_WIDTH; i++)
    bar[i] = i < (int)(share_done(progress) * BAR_WIDTH) ? '#' : '-';
  if (isatty(STDERR_FILENO))
    fprintf(stderr, "\r[%s] %3.0f%%", bar, 100 * share_done(progress));
}

void progress_advance(Progress *progress, double amount) {
  progress->done += amount;
  draw(progress);
}

void progress_erase(void) {
  if (isatty(STDERR_FILENO))
    fputs("\r\033[K", stderr);
}

void progress_print(const Progress *progress, const char *format, ...) {
  progress_erase();
  printf("%3.0f%%  ", 100 * share_done(progress));
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  fflush(stdout);
  draw(progress);
}
