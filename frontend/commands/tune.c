// fp8c tune
#include <sys/stat.h>

#include "frontend/commands/commands.h"
#include "frontend/execution/benchmark.h"
#include "frontend/files/tuning_file.h"
#include "ir/base/file.h"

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

// An existing file is added to, so that one can serve several token counts and models.
static bool tune_gemms(Benchmark *benchmark, const Options *options) {
  Context *context = benchmark->loaded->context;
  Tunings tunings = {0};
  Table done = {0};
  struct stat status;
  if (!stat(options->output, &status) && S_ISREG(status.st_mode) &&
      !tuning_file_read(context, options->output, &tunings))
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
  return tuning_file_write(context, options->output, tunings);
}

bool command_tune(Context *context, const Options *options) { return benchmark_use(context, options, tune_gemms); }
