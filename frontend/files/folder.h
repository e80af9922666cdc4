// Folders: listing one, and making one that appears whole or not at all.
#pragma once

#include <signal.h>

#include "ir/base/file.h"

bool folder_exists(const char *path);
bool folder_is_empty(const char *path);
// Makes the folder and those above it.
bool folder_make(Context *context, const char *path);
// What is neither a folder nor hidden, sorted.
bool folder_list_files(Context *context, const char *path, Names *files);

// A hidden folder beside `target`. While it exists, signals that would end the process wait, so that it can be removed.
typedef struct {
  const char *target, *path;
  sigset_t held;
} Staging;

bool staging_start(Context *context, const char *target, Staging *staging);
// Fails if such a signal has come.
bool staging_may_go_on(Context *context, const Staging *staging);
// Renames `made`, which is the folder or a file in it, to the target, unless it is NULL. Removes the rest.
bool staging_finish(Context *context, const Staging *staging, const char *made);
