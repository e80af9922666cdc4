// The cubin cache, with the real NVRTC.
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/cuda/cache.h"
#include "tests/unit/unit.h"

static bool hits(const Jit *jit, const char *source) {
  JitJob job = {.name = "k", .source = source, .architecture = 90};
  assert_int_equal(cache_compile(jit, &job), FP8C_OK);
  assert_memory_equal(job.image, "\177ELF", 4);
  bool hit = !job.log;
  jit_release(&job);
  return hit;
}

static void corrupt_entries(void) {
  glob_t entries;
  char pattern[4096];
  snprintf(pattern, sizeof pattern, "%s/*", getenv("FP8C_CACHE"));
  assert_int_equal(glob(pattern, 0, NULL, &entries), 0);
  for (size_t i = 0; i < entries.gl_pathc; i++) {
    FILE *file = fopen(entries.gl_pathv[i], "r+b");
    assert_non_null(file);
    fseek(file, -100, SEEK_END);
    fputs("corrupt", file);
    fclose(file);
  }
  globfree(&entries);
}

static void a_bad_cache_only_costs_time(void **state) {
  (void)state;
  const char *source = "__global__ void k() {}";
  Jit jit;
  assert_int_equal(jit_open(&jit, NULL, 0), FP8C_OK);
  assert_false(hits(&jit, source));
  assert_true(hits(&jit, source));
  assert_false(hits(&jit, "__global__ void other() {}"));
  corrupt_entries();
  assert_false(hits(&jit, source));
  assert_true(hits(&jit, source));
  setenv("FP8C_CACHE", "/dev/null/unwritable", 1);
  assert_false(hits(&jit, source));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_bad_cache_only_costs_time)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
