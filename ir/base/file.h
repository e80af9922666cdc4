// Whole files in and out. An output goes to a temporary file that is then renamed, so it is never seen half written.
#pragma once

#include <stdio.h>

#include "ir/base/diagnostic.h"

typedef struct {
  char *data; // With a zero byte after it.
  size_t bytes;
} Bytes;

bool file_read(Context *context, const char *path, size_t most_bytes, Bytes *contents);
// Editors on Windows put one before UTF-8 text.
void bytes_skip_byte_order_mark(Bytes *text);

typedef struct {
  const char *path;
  const char *temporary; // The temporary file's path; NULL while that file has no name.
  bool is_direct;        // A device or a pipe, which is written with no temporary file.
  bool replaces;         // A file is already at `path`.
  FILE *stream;
} Output;

// The path "-" is standard output.
bool output_open(Context *context, const char *path, Output *output);
// Finishes all the outputs, and only if none has failed renames them, in order.
bool outputs_commit(Context *context, Output *outputs, int count);
void output_abandon(Output *output);

bool file_write(Context *context, const char *path, const void *data, size_t bytes);
bool file_copy(Context *context, const char *from, const char *to);
// Whether two paths lead to one file, which need not exist yet.
bool files_are_same(const char *a, const char *b);
// Whether `path` is a regular file that is not empty, and holds none of `marks`, which end with NULL.
bool file_is_foreign(Arena *arena, const char *path, const char *const *marks);

// With a slash at its end.
const char *folder_of(Arena *arena, const char *path);
// Removes the folder and all that is in it. Links are not followed.
void folder_remove(const char *path);
// The same at exit, if it is still there: running out of memory ends the process from wherever it happens.
bool folder_remove_at_exit(Context *context, const char *path);
