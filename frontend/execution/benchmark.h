// A model on random inputs, ready to have its launches timed.
#pragma once

#include "frontend/execution/stopwatch.h"

enum { EVERY_LAUNCH = -1, MOST_COPIES = 32 };

typedef struct {
  LoadedModel *loaded;
  Binding binding;
  fp8c_call copies[MOST_COPIES]; // Each has its own tensors. They take turns, so that none starts in L2.
  int copy_count;
  LIST(fp8c_launch) launches;
  int first_index;            // The index of the first timed launch. Those before it are prepare's.
  int chosen, gemm_candidate; // The launch that is being timed, and its cuBLASLt algorithm.
  bool leading_up;            // While set, a call runs the launches before the chosen one, to make its operands.
  Text title;                 // The graph, the device and the dimensions.
  double whole_seconds;       // Of all the launches together.
} Benchmark;

// Sets a benchmark up for the command line's model, hands it to `user`, and takes it down.
bool benchmark_use(Context *context, const Options *options, bool (*user)(Benchmark *, const Options *));
// Times the launch of this index alone, or EVERY_LAUNCH.
bool benchmark_time(Benchmark *benchmark, int chosen, double *seconds);
