// fp8c tune
#include <sys/stat.h>

#include "frontend/commands/commands.h"
#include "frontend/execution/benchmark.h"
#include "frontend/files/folder.h"
#include "frontend/files/tuning_file.h"

// Clocks drift by more than candidates differ, so each candidate is timed between two runs of the best so far, and
// must clearly beat both.
#define CLEAR_WIN 0.98

static bool time_candidate(Benchmark *benchmark, int launch, int candidate, double *seconds) {
  benchmark->gemm_candidate = candidate;
  return benchmark_time(benchmark, launch, seconds);
}

static bool choose_candidate(Benchmark *benchmark, const fp8c_launch *gemm, int *best) {
  double before, rival, after, gain = 1;
  *best = 1;
  if (!time_candidate(benchmark, gemm->index, *best, &before))
    return false;
  for (int candidate = 2; candidate <= GEMM_CANDIDATES; candidate++) {
    if (!time_candidate(benchmark, gemm->index, candidate, &rival) ||
        !time_candidate(benchmark, gemm->index, *best, &after))
      return false;
    bool wins = rival < CLEAR_WIN * MIN(before, after);
    gain *= wins ? MIN(before, after) / rival : 1;
    *best = wins ? candidate : *best;
    before = wins ? rival : after;
  }
  printf("%10.1f us, candidate %d, %.2f times as fast as the first: %s\n", 1e6 * before, *best, gain, gemm->gemm_key);
  fflush(stdout);
  return true;
}

static bool read_earlier(Context *context, const char *path, Tunings *tunings) {
  struct stat status;
  return stat(path, &status) || !S_ISREG(status.st_mode) || !status.st_size || tuning_file_read(context, path, tunings);
}

// One file can serve several token counts and models. Another tune may have added to it while this one was timing.
static bool add_to_file(Context *context, const char *path, Tunings chosen) {
  Tunings all = {0};
  int lock = folder_lock_around(context->arena, path);
  bool ok = read_earlier(context, path, &all);
  EACH (tuning, chosen)
    tunings_put(context->arena, &all, *tuning);
  ok = ok && tuning_file_write(context, path, all);
  folder_unlock(lock);
  return ok;
}

static bool tune_gemms(Benchmark *benchmark, const Options *options) {
  Context *context = benchmark->loaded->context;
  Tunings tunings = {0};
  Table done = {0};
  if (!read_earlier(context, options->output, &(Tunings){0})) // A wrong file is refused before the long part.
    return false;
  printf("%s\n", benchmark->title.data);
  EACH (launch, benchmark->launches) {
    Tuning tuning = {launch->gemm_key, 1};
    if (!tuning.gemm_key || table_find(&done, tuning.gemm_key))
      continue;
    table_put(&done, context->arena, tuning.gemm_key, launch);
    if (!choose_candidate(benchmark, launch, &tuning.candidate))
      return false;
    tunings_put(context->arena, &tunings, tuning);
  }
  if (!tunings.count)
    print_note("%s has no GEMM to tune", options->model);
  return add_to_file(context, options->output, tunings);
}

bool command_tune(Context *context, const Options *options) { return benchmark_use(context, options, tune_gemms); }
