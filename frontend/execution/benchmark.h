// A model on random inputs, ready to have its launches timed.
#pragma once

#include "frontend/execution/stopwatch.h"

enum { EVERY_LAUNCH = -1, MOST_COPIES = 32 };

typedef struct {
  LoadedModel *loaded;
  Binding binding;
  fp8c_call copies[MOST_COPIES];
  int copy_count;
  LIST(fp8c_launch) launches;
  int first_index; // Prepare's launches come before it, and are not timed.
  int chosen, gemm_candidate;
  bool leading_up; // Run the launches before the chosen one instead.
  Text title;      // The graph, the device and the dimensions.
  double whole_seconds;
} Benchmark;

// Sets a benchmark up for the command line's model, hands it to `user`, and takes it down.
bool benchmark_use(Context *context, const Options *options, bool (*user)(Benchmark *, const Options *));
// Times the launch of this index alone, or EVERY_LAUNCH.
bool benchmark_time(Benchmark *benchmark, int chosen, double *seconds);
