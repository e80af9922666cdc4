// The text behind a failed status. It is kept for each thread.
#pragma once

#include "runtime/program.h"

// Records the text and returns `status`.
fp8c_status runtime_fail(fp8c_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define RETURN_IF_FAILED(expression)                                                                                   \
  do {                                                                                                                 \
    fp8c_status failure = (expression);                                                                                \
    if (failure)                                                                                                       \
      return failure;                                                                                                  \
  } while (0)
