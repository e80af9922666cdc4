// Finds NVIDIA's libraries at run time, so that loading a model needs only the C library.
#pragma once

#include "runtime/error.h"

typedef struct {
  const char *soname, *remedy;
  void *handle; // Never closed: other users in the process may share it.
} Library;

fp8c_status library_open(Library *library);
fp8c_status library_symbol(const Library *library, const char *name, void *function_pointer);

// For a table of a library's functions, each under its own name.
#define LIBRARY_MEMBER(name) __typeof__(name) *(name);
