// Whole files in and out. An output is written beside its place and renamed into it, so it is never seen in part.
#pragma once

#include <stdio.h>

#include "ir/base/diagnostic.h"

typedef struct {
  char *data; // With a zero byte after it.
  size_t bytes;
} Bytes;

bool file_read(Context *context, const char *path, size_t most_bytes, Bytes *contents);

typedef struct {
  const char *path;
  const char *temporary; // The sibling's name, once it has one.
  bool is_direct;        // A device or a pipe has no sibling.
  bool replaces;
  FILE *stream;
} Output;

// The path "-" is standard output.
bool output_open(Context *context, const char *path, Output *output);
// Finishes all the outputs, and only if every one is whole puts them in place, in order.
bool outputs_commit(Context *context, Output *outputs, int count);
void output_abandon(Output *output);

bool file_write(Context *context, const char *path, const void *data, size_t bytes);
bool file_copy(Context *context, const char *from, const char *to);
// Neither need exist yet.
bool files_are_same(const char *a, const char *b);
