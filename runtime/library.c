#include "runtime/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Set by the Makefile when the libraries came with the build instead of a toolkit.
#ifndef FP8C_FETCHED_CUDA
#define FP8C_FETCHED_CUDA NULL
#endif

static void *open_under(const char *root, const char *soname) {
  static const char *const folders[] = {"lib64", "lib"};
  void *handle = NULL;
  for (size_t i = 0; root && *root && !handle && i < sizeof folders / sizeof *folders; i++) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s/%s", root, folders[i], soname) < (int)sizeof path)
      handle = dlopen(path, RTLD_NOW);
  }
  return handle;
}

// Where `make install` puts the libraries that came with the build.
static const char *beside_program(char path[PATH_MAX]) {
  static const char folder[] = "/../lib/fp8c";
  ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - sizeof folder);
  char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;
  if (slash)
    memcpy(slash, folder, sizeof folder);
  return slash ? path : NULL;
}

// By soname first: that finds a copy already in the process, such as PyTorch's, where a path would load a second.
fp8c_status library_open(Library *library) {
  char installed[PATH_MAX];
  const char *roots[] = {getenv("CUDA_HOME"), beside_program(installed), FP8C_FETCHED_CUDA, "/usr/local/cuda"};
  library->handle = dlopen(library->soname, RTLD_NOW);
  for (size_t i = 0; !library->handle && i < sizeof roots / sizeof *roots; i++)
    library->handle = open_under(roots[i], library->soname);
  return library->handle ? FP8C_OK
                         : runtime_fail(FP8C_UNAVAILABLE, "cannot find %s; %s", library->soname, library->remedy);
}

fp8c_status library_symbol(const Library *library, const char *name, void *function_pointer) {
  void *symbol = dlsym(library->handle, name);
  memcpy(function_pointer, &symbol, sizeof symbol);
  return symbol ? FP8C_OK : runtime_fail(FP8C_UNAVAILABLE, "%s is too old: it lacks %s", library->soname, name);
}
