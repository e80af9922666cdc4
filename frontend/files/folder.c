#include "frontend/files/folder.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

bool folder_exists(const char *path) {
  struct stat status;
  return !stat(path, &status) && S_ISDIR(status.st_mode);
}

bool folder_is_empty(const char *path) {
  DIR *folder = opendir(path);
  int entries = 0;
  while (folder && readdir(folder))
    entries++;
  return folder && !closedir(folder) && entries <= 2; // "." and ".."
}

bool folder_make(Context *context, const char *path) {
  char *partial = arena_format(context->arena, "%s/", path);
  for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    if (mkdir(partial, ACCESSPERMS) && errno != EEXIST)
      return fail(context, "cannot make the folder %s: %s", partial, strerror(errno));
    *slash = '/';
  }
  return true;
}

bool folder_list_files(Context *context, const char *path, Names *files) {
  *files = (Names){0};
  struct dirent **entries;
  int count = scandir(path, &entries, NULL, alphasort);
  if (count < 0)
    return fail(context, "cannot read the folder %s: %s", path, strerror(errno));
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    if (*name != '.' && !folder_exists(arena_format(context->arena, "%s/%s", path, name)))
      PUSH(context->arena, *files, arena_format(context->arena, "%s", name));
    free(entries[i]);
  }
  free(entries);
  return true;
}

// Renaming cannot replace a mount point. Replacing the current folder would leave the user's shell in a deleted one.
static bool can_be_replaced(Arena *arena, const char *folder) {
  struct stat itself, parent, here;
  return !stat(folder, &itself) && !stat(".", &here) &&
         (itself.st_dev != here.st_dev || itself.st_ino != here.st_ino) &&
         !stat(arena_format(arena, "%s/..", folder), &parent) && itself.st_dev == parent.st_dev;
}

bool staging_start(Context *context, const char *target, Staging *staging) {
  char resolved[PATH_MAX];
  bool exists = realpath(target, resolved);
  if (exists && !can_be_replaced(context->arena, resolved))
    return fail(context, "%s is the working folder or a mount point; name a new folder inside it", target);
  char *trimmed = arena_format(context->arena, "%s", exists ? resolved : target);
  for (size_t end = strlen(trimmed); end > 1 && trimmed[end - 1] == '/'; end--)
    trimmed[end - 1] = 0;
  const char *slash = strrchr(trimmed, '/');
  const char *parent = slash ? arena_copy(context->arena, trimmed, (size_t)(slash + 1 - trimmed)) : "./";
  if (!folder_make(context, parent))
    return false;
  *staging = (Staging){.target = trimmed};
  sigemptyset(&staging->held);
  for (int i = 0; i < COUNT_OF(endings); i++) {
    struct sigaction action;
    if (!sigaction(endings[i], NULL, &action) && action.sa_handler == SIG_DFL)
      sigaddset(&staging->held, endings[i]);
  }
  sigprocmask(SIG_BLOCK, &staging->held, NULL);
  for (int attempt = 0; !attempt || errno == EEXIST; attempt++) {
    staging->path = arena_format(context->arena, "%s.fp8c-%d-%d", parent, getpid(), attempt);
    if (!mkdir(staging->path, ACCESSPERMS))
      return true;
  }
  fail(context, "cannot write %s: %s", target, strerror(errno));
  sigprocmask(SIG_UNBLOCK, &staging->held, NULL);
  return false;
}

bool staging_may_go_on(Context *context, const Staging *staging) {
  sigset_t pending;
  sigpending(&pending);
  sigandset(&pending, &pending, &staging->held);
  return sigisemptyset(&pending) || fail(context, "interrupted; %s was not written", staging->target);
}

bool staging_finish(Context *context, const Staging *staging, const char *made) {
  bool ok = made &&
            (!rename(made, staging->target) || fail(context, "cannot write %s: %s", staging->target, strerror(errno)));
  Names files;
  if (folder_exists(staging->path) && folder_list_files(context, staging->path, &files)) {
    EACH (file, files)
      unlink(arena_format(context->arena, "%s/%s", staging->path, *file));
    rmdir(staging->path);
  }
  sigprocmask(SIG_UNBLOCK, &staging->held, NULL);
  return ok;
}
