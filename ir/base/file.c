#include "ir/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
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

void bytes_skip_byte_order_mark(Bytes *text) {
  static const char mark[] = "\xef\xbb\xbf";
  if (text_starts_with(text->data, mark))
    *text = (Bytes){text->data + strlen(mark), text->bytes - strlen(mark)};
}

const char *folder_of(Arena *arena, const char *path) {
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

// Such a path leads to whatever the shell has opened, and that may be a log to add to.
static bool names_descriptor(const char *path) {
  static const char *const starts[] = {"/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"};
  bool found = false;
  for (int i = 0; i < COUNT_OF(starts); i++)
    found |= text_starts_with(path, starts[i]);
  return found;
}

bool output_open(Context *context, const char *path, Output *output) {
  *output = (Output){.path = path};
  struct stat status;
  char resolved[PATH_MAX];
  bool exists = !stat(path, &status);
  output->is_direct = text_equal(path, "-") || names_descriptor(path) || (exists && !S_ISREG(status.st_mode));
  output->replaces = exists && !output->is_direct;
  int descriptor;
  if (output->is_direct) {
    descriptor = text_equal(path, "-") ? dup(STDOUT_FILENO) : open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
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

bool file_is_foreign(Arena *arena, const char *path, const char *const *marks) {
  enum { LARGEST_GENERATED_FILE = 1 << 28 };
  struct stat status;
  if (stat(path, &status) || !S_ISREG(status.st_mode) || !status.st_size)
    return false;
  Bytes contents = {"", 0};
  bool is_read = file_read(&(Context){.arena = arena}, path, LARGEST_GENERATED_FILE, &contents);
  for (; is_read && *marks; marks++)
    if (**marks && strstr(contents.data, *marks))
      return false;
  return true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  remove(path);
  return 0;
}

void folder_remove(const char *path) {
  enum { OPEN_FOLDERS = 2 };
  nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

// The path lies in a block that is freed first, to leave the walk some memory.
static void remove_at_exit(int status, void *block) {
  (void)status;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s", (const char *)block);
  free(block);
  folder_remove(path);
}

bool folder_remove_at_exit(Context *context, const char *path) {
  enum { RESERVE_BYTES = 1 << 17 };
  char *block = malloc(RESERVE_BYTES);
  if (block && snprintf(block, PATH_MAX, "%s", path) > 0 && !on_exit(remove_at_exit, block))
    return true;
  free(block);
  folder_remove(path);
  return fail(context, "out of memory");
}
