// Preloaded, this makes the machine fail. $FAULT says how, and $AT at which call, counting from 1:
// "kill" at a write or a rename, "memory" at an allocation, and "library" for each library whose name holds $AT.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static const char *fault = "", *at;
static long calls;

__attribute__((constructor)) static void start(void) {
  at = getenv("AT");
  fault = getenv("FAULT");
  unsetenv("LD_PRELOAD"); // The compilers that fp8c runs are spared.
}

static int strikes(const char *kind) { return !strcmp(fault, kind) && ++calls == atol(at); }

__attribute__((destructor)) static void report(void) { dprintf(2, "%ld calls\n", calls); }

size_t fwrite(const void *data, size_t size, size_t count, FILE *file) {
  if (!strikes("kill"))
    return REAL(fwrite)(data, size, count, file);
  REAL(fwrite)(data, 1, size * count / 2, file);
  fflush(file);
  return (size_t)raise(SIGKILL);
}

int rename(const char *from, const char *to) { return strikes("kill") ? raise(SIGKILL) : REAL(rename)(from, to); }

static void *none(void) {
  errno = ENOMEM;
  return NULL;
}

void *malloc(size_t bytes) { return strikes("memory") ? none() : __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return strikes("memory") ? none() : __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return strikes("memory") ? none() : __libc_realloc(old, bytes); }

void *dlopen(const char *path, int flags) {
  return !strcmp(fault, "library") && strstr(path, at) ? NULL : REAL(dlopen)(path, flags);
}
