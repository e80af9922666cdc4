// Times work on a model's device. On a GPU the work is replayed as a CUDA graph, so the host's overhead is left out.
#pragma once

#include "frontend/execution/loaded_model.h"

typedef struct {
  bool (*enqueue)(void *context, int repetition, void *stream);
  void *context;
  int repetitions;
} Work;

// The median time of one repetition.
bool stopwatch_seconds(LoadedModel *loaded, const Work *work, double *seconds);
// Bytes read and written in a second by a streaming copy. It uses a kernel, since a memcpy in a graph is slower.
bool stopwatch_bandwidth(LoadedModel *loaded, double *bytes_per_second);
