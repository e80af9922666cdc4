#include "frontend/execution/stopwatch.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { GPU_ROUNDS = 9, HOST_ROUNDS = 3, COPY_THREADS = 256, COPIED_BY_THREAD = 16 };
#define GPU_COPY_BYTES ((size_t)1 << 30)
#define HOST_COPY_BYTES ((size_t)1 << 26)

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static bool enqueue_all(const Work *work, void *stream) {
  for (int i = 0; i < work->repetitions; i++)
    if (!work->enqueue(work->context, i, stream))
      return false;
  return true;
}

static bool time_on_host(const Work *work, double *seconds) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  bool ok = enqueue_all(work, NULL);
  clock_gettime(CLOCK_MONOTONIC, &end);
  *seconds = (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
  return ok;
}

typedef struct {
  CUstream stream;
  CUgraph graph;
  CUgraphExec replay;
  CUevent start, end;
} Recording;

// CUDA 13.3's cuBLASLt cannot choose an algorithm while a blocking stream is captured.
static bool record(LoadedModel *loaded, const Work *work, Recording *out) {
  if (!loaded_model_synchronise(loaded) || !CALL_DRIVER(loaded, cuStreamCreate, &out->stream, CU_STREAM_NON_BLOCKING) ||
      !enqueue_all(work, out->stream) ||
      !CALL_DRIVER(loaded, cuStreamBeginCapture, out->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
    return false;
  bool enqueued = enqueue_all(work, out->stream);
  return CALL_DRIVER(loaded, cuStreamEndCapture, out->stream, &out->graph) && enqueued &&
         CALL_DRIVER(loaded, cuGraphInstantiateWithFlags, &out->replay, out->graph, 0) &&
         CALL_DRIVER(loaded, cuEventCreate, &out->start, 0) && CALL_DRIVER(loaded, cuEventCreate, &out->end, 0);
}

// The first replay keeps the GPU busy while the timed one is enqueued.
static bool time_replay(LoadedModel *loaded, const Recording *recording, double *seconds) {
  float milliseconds = 0;
  bool ok = CALL_DRIVER(loaded, cuGraphLaunch, recording->replay, recording->stream) &&
            CALL_DRIVER(loaded, cuEventRecord, recording->start, recording->stream) &&
            CALL_DRIVER(loaded, cuGraphLaunch, recording->replay, recording->stream) &&
            CALL_DRIVER(loaded, cuEventRecord, recording->end, recording->stream) && loaded_model_synchronise(loaded) &&
            CALL_DRIVER(loaded, cuEventElapsedTime, &milliseconds, recording->start, recording->end);
  *seconds = 1e-3 * milliseconds;
  return ok;
}

static void discard(const Driver *driver, const Recording *recording) {
  if (recording->end)
    driver->cuEventDestroy(recording->end);
  if (recording->start)
    driver->cuEventDestroy(recording->start);
  if (recording->replay)
    driver->cuGraphExecDestroy(recording->replay);
  if (recording->graph)
    driver->cuGraphDestroy(recording->graph);
  if (recording->stream)
    driver->cuStreamDestroy(recording->stream);
}

bool stopwatch_seconds(LoadedModel *loaded, const Work *work, double *seconds) {
  double times[GPU_ROUNDS] = {0};
  int rounds = loaded->on_gpu ? GPU_ROUNDS : HOST_ROUNDS;
  Recording recording = {0};
  bool ok = !loaded->on_gpu || record(loaded, work, &recording);
  for (int round = 0; ok && round < rounds; round++)
    ok = loaded->on_gpu ? time_replay(loaded, &recording, &times[round]) : time_on_host(work, &times[round]);
  discard(&loaded->driver, &recording);
  qsort(times, (size_t)rounds, sizeof *times, ascending);
  *seconds = times[rounds / 2] / work->repetitions;
  return ok;
}

// PTX, so that timing a model needs no NVRTC.
static const char copy_ptx[] =
    ".version 7.8\n.target sm_89\n.address_size 64\n"
    ".entry copy(.param .u64 to, .param .u64 from) {\n"
    "  .reg .u64 a, b, at; .reg .u32 i, t, w<4>;\n"
    "  ld.param.u64 a, [to]; ld.param.u64 b, [from];\n"
    "  mov.u32 i, %ctaid.x; mov.u32 t, %tid.x; mad.lo.u32 i, i, 256, t; mul.wide.u32 at, i, 16;\n"
    "  add.u64 a, a, at; add.u64 b, b, at;\n"
    "  ld.global.v4.u32 {w0, w1, w2, w3}, [b];\n"
    "  st.global.v4.u32 [a], {w0, w1, w2, w3};\n"
    "}\n";

typedef struct {
  LoadedModel *loaded;
  CUfunction kernel;
  void *to, *from;
  size_t bytes;
} Copy;

static bool enqueue_copy(void *context, int repetition, void *stream) {
  (void)repetition;
  Copy *copy = context;
  if (!copy->loaded->on_gpu)
    return memcpy(copy->to, copy->from, copy->bytes);
  CUlaunchConfig config = {
      (unsigned)(copy->bytes / COPY_THREADS / COPIED_BY_THREAD), 1, 1, COPY_THREADS, 1, 1, 0, stream, NULL, 0};
  return CALL_DRIVER(copy->loaded, cuLaunchKernelEx, &config, copy->kernel, (void *[]){&copy->to, &copy->from}, NULL);
}

bool stopwatch_bandwidth(LoadedModel *loaded, double *bytes_per_second) {
  Copy copy = {.loaded = loaded, .bytes = loaded->on_gpu ? GPU_COPY_BYTES : HOST_COPY_BYTES};
  CUmodule module = NULL;
  double seconds = 1;
  bool ok = loaded_model_allocate(loaded, NULL, copy.bytes, &copy.to) &&
            loaded_model_allocate(loaded, NULL, copy.bytes, &copy.from) &&
            (!loaded->on_gpu || (CALL_DRIVER(loaded, cuModuleLoadData, &module, copy_ptx) &&
                                 CALL_DRIVER(loaded, cuModuleGetFunction, &copy.kernel, module, "copy"))) &&
            stopwatch_seconds(loaded, &(Work){enqueue_copy, &copy, 2}, &seconds);
  if (module)
    loaded->driver.cuModuleUnload(module);
  *bytes_per_second = 2 * (double)copy.bytes / seconds;
  return ok;
}
