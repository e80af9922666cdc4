// Folders: listing one, and making one that appears whole or not at all.
#pragma once

#include <signal.h>

#include "ir/base/file.h"

bool folder_exists(const char *path);
bool folder_is_empty(const char *path);
// Makes the folder and those above it.
bool folder_make(Context *context, const char *path);
// The files and folders that are not hidden, sorted.
bool folder_list(Context *context, const char *path, Names *names);
// At any depth.
bool folder_holds(Arena *arena, const char *folder, const char *file);

// For a moment in which no other fp8c replaces this file. The folder is what is locked, since the file may not exist
// yet. Where the file system has no locks, it goes on without.
int folder_lock_around(Arena *arena, const char *file);
void folder_unlock(int lock);

// A hidden folder beside `target`, in which the output is made. Signals that would end the process are blocked while it
// exists, so that it can be removed first.
typedef struct {
  const char *target, *path;
  sigset_t held;
} Staging;

bool staging_start(Context *context, const char *target, Staging *staging);
// Fails if such a signal is pending.
bool staging_may_go_on(Context *context, const Staging *staging);
// Renames `made` (the folder, or a file in it) to the target, and removes the rest. With NULL, it removes everything.
bool staging_finish(Context *context, const Staging *staging, const char *made);
