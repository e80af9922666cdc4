// Lines on standard output, above a progress bar if standard error is a terminal.
#pragma once

#include "ir/base/arena.h"

typedef struct {
  double done, total;
} Progress;

void progress_advance(Progress *progress, double amount);
void progress_print(const Progress *progress, const char *format, ...) PRINTF_LIKE(2);
void progress_erase(void);
