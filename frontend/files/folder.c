#include "frontend/files/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGQUIT, SIGXCPU};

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

bool folder_list(Context *context, const char *path, Names *names) {
  *names = (Names){0};
  struct dirent **entries;
  int count = scandir(path, &entries, NULL, alphasort);
  if (count < 0)
    return fail(context, "cannot read the folder %s: %s", path, strerror(errno));
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    if (*name != '.')
      PUSH(context->arena, *names, arena_format(context->arena, "%s", name));
    free(entries[i]);
  }
  free(entries);
  return true;
}

bool folder_holds(Arena *arena, const char *folder, const char *file) {
  char outer[PATH_MAX], inner[PATH_MAX];
  if (!realpath(folder, outer))
    return false;
  const char *start = arena_format(arena, "%s/", outer);
  // The file may be a link that leads out of the folder, as in Hugging Face's cache, or one that leads into it.
  return (realpath(folder_of(arena, file), inner) && text_starts_with(arena_format(arena, "%s/", inner), start)) ||
         (realpath(file, inner) && text_starts_with(inner, start));
}

int folder_lock_around(Arena *arena, const char *file) {
  char resolved[PATH_MAX];
  int lock = open(folder_of(arena, realpath(file, resolved) ? resolved : file), O_RDONLY | O_CLOEXEC);
  if (lock >= 0)
    flock(lock, LOCK_EX);
  return lock;
}

void folder_unlock(int lock) {
  if (lock >= 0)
    close(lock);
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
  const char *parent = folder_of(context->arena, trimmed);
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
    if (!mkdir(staging->path, ACCESSPERMS) && folder_remove_at_exit(context, staging->path))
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

// Something else may have taken the name meanwhile. A folder can replace only an empty one.
static bool move_into_place(const char *made, const char *target) {
  unsigned flags = folder_exists(made) ? 0 : RENAME_NOREPLACE;
  return !renameat2(AT_FDCWD, made, AT_FDCWD, target, flags) ||
         (errno == EINVAL && !rename(made, target)); // Some file systems lack the flag.
}

bool staging_finish(Context *context, const Staging *staging, const char *made) {
  bool ok = made && (move_into_place(made, staging->target) ||
                     fail(context, "cannot write %s: %s", staging->target, strerror(errno)));
  folder_remove(staging->path);
  sigprocmask(SIG_UNBLOCK, &staging->held, NULL);
  return ok;
}
