#include "codegen/link/cubins.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/device/headers.h"
#include "ir/graph/remark.h"
#include "runtime/cuda/jit.h"

enum { MOST_WORKERS = 16 };

typedef struct {
  Jit jit;
  JitJob *jobs, **longest_first;
  int count;
  atomic_int next;
  _Atomic(char *) first_error;
} Queue;

static void *work(void *opaque_queue) {
  Queue *queue = opaque_queue;
  for (int i; !atomic_load(&queue->first_error) && (i = atomic_fetch_add(&queue->next, 1)) < queue->count;)
    if (jit_compile(&queue->jit, queue->longest_first[i])) {
      char *none = NULL, *error = strdup(runtime_error());
      if (!atomic_compare_exchange_strong(&queue->first_error, &none, error))
        free(error);
    }
  return NULL;
}

static int by_falling_length(const void *left, const void *right) {
  size_t a = strlen((*(JitJob *const *)left)->source), b = strlen((*(JitJob *const *)right)->source);
  return (a < b) - (a > b);
}

// This thread works too, so it does not matter if others cannot start.
static void drain(Queue *queue) {
  qsort(queue->longest_first, (size_t)queue->count, sizeof(JitJob *), by_falling_length);
  cpu_set_t cores;
  int wanted = sched_getaffinity(0, sizeof cores, &cores) ? 1 : MIN(CPU_COUNT(&cores), MIN(queue->count, MOST_WORKERS));
  pthread_t helpers[MOST_WORKERS];
  int started = 0;
  while (started < wanted - 1 && !pthread_create(&helpers[started], NULL, work, queue))
    started++;
  work(queue);
  while (started)
    pthread_join(helpers[--started], NULL);
}

// The number that comes before `label` in ptxas's log.
static int logged_number(const char *log, const char *label) {
  const char *at = log ? strstr(log, label) : NULL;
  while (at && at > log && at[-1] >= '0' && at[-1] <= '9')
    at--;
  return at ? (int)strtol(at, NULL, 10) : 0;
}

bool cubins_compile(const Plan *plan, const Targets *targets, bool wants_ptx, CompiledKernels *results) {
  Context *context = plan->graph->context;
  Arena *arena = context->arena;
  Queue queue = {.count = plan->kernels.count * targets->count};
  if (jit_open(&queue.jit, device_headers, device_header_count))
    return fail(context, "%s", runtime_error());
  queue.jobs = NEW_ARRAY(arena, JitJob, queue.count);
  queue.longest_first = NEW_ARRAY(arena, JitJob *, queue.count);
  for (int i = 0; i < queue.count; i++) {
    queue.longest_first[i] = &queue.jobs[i];
    const PlannedKernel *kernel = &plan->kernels.items[i / targets->count];
    queue.jobs[i] = (JitJob){.name = kernel->name,
                             .source = kernel->source,
                             .architecture = targets->architectures[i % targets->count],
                             .wants_ptx = wants_ptx};
  }
  drain(&queue);
  bool ok = true;
  for (int i = 0; i < queue.count; i++) {
    JitJob *job = &queue.jobs[i];
    ok &= job->image != NULL;
    CompiledKernel compiled = {&plan->kernels.items[i / targets->count],
                               job->architecture,
                               {arena_copy(arena, job->image, job->image ? job->image_bytes : 0), job->image_bytes},
                               logged_number(job->log, " registers"),
                               logged_number(job->log, " bytes spill stores")};
    PUSH(arena, *results, compiled);
    if (compiled.spilled_bytes)
      remark(plan->graph, (Remark){REMARK_NOTE, "codegen", .where = compiled.kernel->where},
             "on sm_%d, each thread of %s spills %d bytes of registers", compiled.architecture, compiled.kernel->name,
             compiled.spilled_bytes);
    jit_release(job);
  }
  char *error = atomic_load(&queue.first_error);
  ok = ok || fail(context, "%s", error ? error : "out of memory");
  free(error);
  return ok;
}
