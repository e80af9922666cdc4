#include "codegen/link/toolchain.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONGEST_LOG = 1 << 24, LONGEST_QUOTED_LOG = 4000 };

bool build_folder_open(Context *context, BuildFolder *build) {
  const char *root = getenv("TMPDIR");
  char *path = arena_format(context->arena, "%s/fp8c-XXXXXX", root && *root ? root : "/tmp");
  *build = (BuildFolder){context, path};
  return mkdtemp(path) ? folder_remove_at_exit(context, path)
                       : fail(context, "cannot make a temporary folder in %s: %s; set TMPDIR",
                              root && *root ? root : "/tmp", strerror(errno));
}

void build_folder_close(const BuildFolder *build) { folder_remove(build->path); }

const char *build_folder_path(const BuildFolder *build, const char *name) {
  return arena_format(build->context->arena, "%s/%s", build->path, name);
}

bool build_folder_put(const BuildFolder *build, const char *name, const void *data, size_t bytes) {
  return file_write(build->context, build_folder_path(build, name), data, bytes);
}

static char **split_words(Arena *arena, char *line) {
  LIST(char *) words = {0};
  for (char *rest, *word = strtok_r(line, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest))
    PUSH(arena, words, word);
  PUSH(arena, words, NULL);
  return words.items;
}

// Returns 0 or an errno.
static int spawn(const BuildFolder *build, char **words, pid_t *child) {
  char absolute[PATH_MAX]; // A relative path would not survive the change of folder.
  const char *program = strchr(words[0], '/') && realpath(words[0], absolute) && *words[0] != '/' ? absolute : words[0];
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error)
    return error;
  error = posix_spawn_file_actions_addchdir_np(&actions, build->path);
  error = error ? error
                : posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT | O_TRUNC,
                                                   S_IRUSR | S_IWUSR);
  error = error ? error : posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  error = error ? error : posix_spawnp(child, program, &actions, NULL, words, environ);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

const char *compiler_command(Compiler compiler) {
  const char *command = getenv(compiler == COMPILER_CXX ? "CXX" : "CC");
  return command && command[strspn(command, " \t")] ? command : compiler == COMPILER_CXX ? "c++" : "cc";
}

bool build_folder_compile(const BuildFolder *build, Compiler compiler, const char *arguments) {
  Context *context = build->context;
  bool cxx = compiler == COMPILER_CXX;
  const char *command = compiler_command(compiler);
  pid_t child = 0;
  int status = 0,
      error =
          spawn(build, split_words(context->arena, arena_format(context->arena, "%s %s", command, arguments)), &child);
  if (error)
    return fail(context, "cannot run '%s': %s; %s", command, strerror(error),
                cxx ? "the cpu target needs a C++17 compiler: install g++, or set CXX"
                    : "install gcc or clang, or set CC");
  while (waitpid(child, &status, 0) < 0 && errno == EINTR)
    ;
  Bytes log;
  return (WIFEXITED(status) && !WEXITSTATUS(status)) ||
         (file_read(context, build_folder_path(build, "log"), LONGEST_LOG, &log) &&
          fail(context, "'%s' failed:\n%.*s", command, LONGEST_QUOTED_LOG, log.data));
}
