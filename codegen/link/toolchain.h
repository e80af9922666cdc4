// Runs the host's compilers in a temporary folder.
#pragma once

#include "ir/base/file.h"

typedef struct {
  Context *context;
  const char *path;
} BuildFolder;

typedef enum { COMPILER_C, COMPILER_CXX } Compiler;

bool build_folder_open(Context *context, BuildFolder *build);
// Removes the folder and its files.
void build_folder_close(const BuildFolder *build);
const char *build_folder_path(const BuildFolder *build, const char *name);
bool build_folder_put(const BuildFolder *build, const char *name, const void *data, size_t bytes);
// $CC or $CXX, which may hold several words; or the usual name.
const char *compiler_command(Compiler compiler);
// Runs that compiler in the folder, with no shell. `arguments` is split at spaces too.
bool build_folder_compile(const BuildFolder *build, Compiler compiler, const char *arguments);
