#include "ir/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_with_errno(Context *context, const char *action, const char *path) {
  return fail(context, "cannot %s %s: %s", action, path, strerror(errno));
}

bool file_read(Context *context, const char *path, size_t most_bytes, Bytes *contents) {
  FILE *file = fopen(path, "rbe");
  if (!file)
    return fail_with_errno(context, "read", path);
  Text text = text_new(context->arena);
  char chunk[1 << 16];
  while (text.length <= most_bytes && !feof(file) && !ferror(file))
    text_append(&text, chunk, fread(chunk, 1, sizeof chunk, file));
  bool ok = !ferror(file) || fail_with_errno(context, "read", path);
  fclose(file);
  *contents = (Bytes){text.data, text.length};
  return ok &&
         (text.length <= most_bytes || fail(context, "%s is larger than the limit of %zu MiB", path, most_bytes >> 20));
}

static const char *folder_of(Arena *arena, const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? arena_copy(arena, path, (size_t)(slash + 1 - path)) : "./";
}

static const char *sibling_path(Arena *arena, const char *path, int attempt) {
  return arena_format(arena, "%s.fp8c-%d-%d", folder_of(arena, path), getpid(), attempt);
}

// Where the file system allows, the file has no name until it is whole, so that even a kill leaves nothing behind.
static int create_sibling(Arena *arena, Output *output, mode_t mode) {
  int descriptor =
      access("/proc/self/fd", F_OK) ? -1 : open(folder_of(arena, output->path), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  for (int attempt = 0; descriptor < 0 && (!attempt || errno == EEXIST); attempt++) {
    const char *path = sibling_path(arena, output->path, attempt);
    descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    output->temporary = descriptor < 0 ? NULL : path;
  }
  return descriptor;
}

static bool name_sibling(Arena *arena, Output *output) {
  const char *nameless = arena_format(arena, "/proc/self/fd/%d", fileno(output->stream));
  for (int attempt = 0; !output->temporary && (!attempt || errno == EEXIST); attempt++) {
    const char *path = sibling_path(arena, output->path, attempt);
    output->temporary = linkat(AT_FDCWD, nameless, AT_FDCWD, path, AT_SYMLINK_FOLLOW) ? NULL : path;
  }
  return output->temporary;
}

bool output_open(Context *context, const char *path, Output *output) {
  *output = (Output){.path = path};
  struct stat status;
  char resolved[PATH_MAX];
  bool exists = !stat(path, &status);
  output->is_direct = text_equal(path, "-") || (exists && !S_ISREG(status.st_mode));
  output->replaces = exists && !output->is_direct;
  int descriptor;
  if (output->is_direct) {
    descriptor = text_equal(path, "-") ? dup(STDOUT_FILENO) : open(path, O_WRONLY | O_CLOEXEC);
  } else {
    if (exists && realpath(path, resolved)) // Replace a symbolic link's target, not the link.
      output->path = arena_format(context->arena, "%s", resolved);
    descriptor = create_sibling(context->arena, output, exists ? status.st_mode & ACCESSPERMS : DEFFILEMODE);
  }
  if (descriptor >= 0 && (output->stream = fdopen(descriptor, "wb")))
    return true;
  fail_with_errno(context, "write", path);
  output_abandon(output);
  return false;
}

void output_abandon(Output *output) {
  if (output->stream)
    fclose(output->stream);
  if (output->temporary)
    unlink(output->temporary);
  output->stream = NULL;
  output->temporary = NULL;
}

// An output that replaces a file must reach the disk first, or a power cut could lose both.
static bool flush(const Output *output) {
  return !fflush(output->stream) && !ferror(output->stream) &&
         (!output->replaces || !fsync(fileno(output->stream)) || errno == EINVAL);
}

bool outputs_commit(Context *context, Output *outputs, int count) {
  bool ok = true;
  for (Output *output = outputs; ok && output < outputs + count; output++)
    ok = flush(output) || fail_with_errno(context, "write", output->path);
  for (Output *output = outputs; ok && output < outputs + count; output++) {
    ok = output->is_direct || name_sibling(context->arena, output);
    ok = (!fclose(output->stream) && ok) || fail_with_errno(context, "write", output->path);
    output->stream = NULL;
  }
  for (Output *output = outputs; output < outputs + count; output++) {
    if (ok && output->temporary &&
        (ok = !rename(output->temporary, output->path) || fail_with_errno(context, "write", output->path)))
      output->temporary = NULL;
    output_abandon(output);
  }
  return ok;
}

bool file_write(Context *context, const char *path, const void *data, size_t bytes) {
  Output output;
  if (!output_open(context, path, &output))
    return false;
  fwrite(data, 1, bytes, output.stream);
  return outputs_commit(context, &output, 1);
}

bool file_copy(Context *context, const char *from, const char *to) {
  FILE *file = fopen(from, "rbe");
  if (!file)
    return fail_with_errno(context, "read", from);
  Output output;
  char chunk[1 << 16];
  bool ok = output_open(context, to, &output);
  while (ok && !feof(file) && !ferror(file))
    fwrite(chunk, 1, fread(chunk, 1, sizeof chunk, file), output.stream);
  ok = ok && (!ferror(file) || fail_with_errno(context, "read", from)) && outputs_commit(context, &output, 1);
  output_abandon(&output);
  fclose(file);
  return ok;
}

// Where a file that does not exist yet would be.
static bool resolve_new(const char *path, char resolved[PATH_MAX], const char **name) {
  char folder[PATH_MAX];
  const char *slash = strrchr(path, '/');
  *name = slash ? slash + 1 : path;
  snprintf(folder, sizeof folder, "%.*s.", (int)(*name - path), path);
  return realpath(folder, resolved);
}

bool files_are_same(const char *a, const char *b) {
  struct stat first, second;
  if (!stat(a, &first))
    return !stat(b, &second) && S_ISREG(first.st_mode) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
  char folders[2][PATH_MAX];
  const char *names[2];
  return resolve_new(a, folders[0], &names[0]) && resolve_new(b, folders[1], &names[1]) &&
         text_equal(folders[0], folders[1]) && text_equal(names[0], names[1]);
}
