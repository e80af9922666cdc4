// Runs the host's compilers in a temporary folder.
#pragma once

#include "ir/base/file.h"

typedef struct {
  Context *context;
  const char *path;
} Workshop;

typedef enum { COMPILER_C, COMPILER_CXX } Compiler;

bool workshop_open(Context *context, Workshop *workshop);
// Removes the folder and its files.
void workshop_close(const Workshop *workshop);
const char *workshop_path(const Workshop *workshop, const char *name);
bool workshop_put(const Workshop *workshop, const char *name, const void *data, size_t bytes);
// $CC or $CXX, which may hold several words; or the usual name.
const char *compiler_command(Compiler compiler);
// Runs that with no shell. `arguments` is split at spaces too.
bool workshop_compile(const Workshop *workshop, Compiler compiler, const char *arguments);
