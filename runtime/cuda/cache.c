// An entry holds everything that its cubin was made from, so a hit never rests on the hash in the file's name.
// After that key come the cubin and a checksum of it.
#include "runtime/cuda/cache.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
  char *key;
  size_t key_bytes;
  char path[PATH_MAX];
} Entry;

static uint64_t fnv1a(const char *bytes, size_t count) {
  uint64_t hash = 0xcbf29ce484222325U;
  for (size_t i = 0; i < count; i++)
    hash = (hash ^ (unsigned char)bytes[i]) * 0x100000001b3U;
  return hash;
}

static bool make_key(const Jit *jit, const JitJob *job, Entry *entry) {
  int major = 0, minor = 0;
  jit->nvrtcVersion(&major, &minor);
  FILE *key = open_memstream(&entry->key, &entry->key_bytes);
  if (!key)
    return false;
  fprintf(key, "fp8c cubin, NVRTC %d.%d, sm_%d\n%s", major, minor, job->architecture, job->source);
  for (int i = 0; i < jit->header_count; i++)
    fputs(jit->headers[i].text, key);
  return !fclose(key);
}

static bool make_path(Entry *entry) {
  const char *own = getenv("FP8C_CACHE"), *shared = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  const char *root = own ? own : shared && *shared ? shared : home;
  const char *folder = own ? "" : root == shared ? "/fp8c" : "/.cache/fp8c";
  return root && *root &&
         snprintf(entry->path, sizeof entry->path, "%s%s/%016" PRIx64, root, folder,
                  fnv1a(entry->key, entry->key_bytes)) < (int)sizeof entry->path;
}

static bool read_entry(const Entry *entry, JitJob *job) {
  FILE *file = fopen(entry->path, "rbe");
  struct stat status;
  uint64_t checksum;
  if (!file)
    return false;
  size_t bytes = fstat(fileno(file), &status) ? 0 : (size_t)status.st_size;
  char *data = bytes > entry->key_bytes + sizeof checksum ? malloc(bytes) : NULL;
  bool hit = data && fread(data, 1, bytes, file) == bytes && !memcmp(data, entry->key, entry->key_bytes);
  fclose(file);
  if (hit) {
    job->image_bytes = bytes - entry->key_bytes - sizeof checksum;
    memcpy(&checksum, data + bytes - sizeof checksum, sizeof checksum);
    memmove(data, data + entry->key_bytes, job->image_bytes);
    hit = checksum == fnv1a(data, job->image_bytes);
  }
  job->image = hit ? data : NULL;
  if (!hit)
    free(data);
  return hit;
}

static void write_entry(const Entry *entry, const JitJob *job) {
  char temporary[PATH_MAX + 8];
  snprintf(temporary, sizeof temporary, "%s.XXXXXX", entry->path);
  for (char *slash = strchr(temporary + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    mkdir(temporary, S_IRWXU);
    *slash = '/';
  }
  int descriptor = mkstemp(temporary);
  if (descriptor < 0)
    return;
  uint64_t checksum = fnv1a(job->image, job->image_bytes);
  bool whole = write(descriptor, entry->key, entry->key_bytes) == (ssize_t)entry->key_bytes &&
               write(descriptor, job->image, job->image_bytes) == (ssize_t)job->image_bytes &&
               write(descriptor, &checksum, sizeof checksum) == sizeof checksum;
  if (close(descriptor) || !whole || rename(temporary, entry->path))
    unlink(temporary);
}

fp8c_status cache_compile(const Jit *jit, JitJob *job) {
  Entry entry = {0};
  bool usable = make_key(jit, job, &entry) && make_path(&entry);
  fp8c_status status = FP8C_OK;
  if (!usable || !read_entry(&entry, job)) {
    status = jit_compile(jit, job);
    if (usable && !status)
      write_entry(&entry, job);
  }
  free(entry.key);
  return status;
}
