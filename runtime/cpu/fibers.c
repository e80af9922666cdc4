// To expose a missing barrier, each warp runs as far as it can before the next one starts, the order flips from block
// to block, and shared memory starts as NaNs.
#include "runtime/cpu/fibers.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cpu/host_thread.h"
#include "runtime/cpu/stack_switch.h"

enum { WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 256 << 10 };

typedef enum { RUNNABLE, AT_WARP_EXCHANGE, AT_BLOCK_BARRIER, FINISHED } FiberState;

typedef struct {
  HostThread identity;
  FiberState state;
  StackContext context;
  void *stack;
  unsigned exchanges;
} Fiber;

struct Fibers {
  const Kernel *kernel;
  void **arguments;
  Fiber *current;
  StackContext scheduler;
  unsigned char *shared; // Its own allocation, so that AddressSanitizer sees its edges.
  bool out_of_memory;
  unsigned exchanged[2][MAX_THREADS]; // A lane may be one exchange ahead of its neighbour.
  Fiber fibers[MAX_THREADS];
};

static _Thread_local Fibers *running;

Fibers *fibers_new(void) { return calloc(1, sizeof(Fibers)); }

void fibers_free(Fibers *fibers) {
  for (int i = 0; fibers && i < MAX_THREADS; i++)
    free(fibers->fibers[i].stack);
  free(fibers);
}

static void suspend(FiberState state) {
  running->current->state = state;
  stack_switch(&running->current->context, &running->scheduler);
}

const HostThread *host_thread(void) { return &running->current->identity; }

void host_sync_block(void) { suspend(AT_BLOCK_BARRIER); }

const unsigned *host_share_with_warp(unsigned value) {
  int thread = running->current->identity.thread;
  unsigned *values = running->exchanged[running->current->exchanges++ % 2];
  values[thread] = value;
  suspend(AT_WARP_EXCHANGE);
  return values + (thread - thread % WARP);
}

unsigned char *host_shared_memory(int bytes) {
  if (!running->shared && (running->shared = malloc((size_t)bytes)))
    memset(running->shared, 0xff, (size_t)bytes);
  running->out_of_memory |= !running->shared;
  if (running->out_of_memory)
    suspend(FINISHED);
  return running->shared;
}

static void fiber_main(void) {
  running->kernel->host_entry(running->arguments);
  suspend(FINISHED);
}

// Returns where the warp stopped, or RUNNABLE if its lanes disagree, as they must not on a GPU either.
static FiberState run_warp(Fibers *fibers, Fiber *lanes, bool backwards) {
  do {
    for (int i = 0; i < WARP; i++) {
      fibers->current = &lanes[backwards ? WARP - 1 - i : i];
      stack_switch(&fibers->scheduler, &fibers->current->context);
    }
    for (int i = 1; i < WARP; i++)
      if (lanes[i].state != lanes[0].state)
        return RUNNABLE;
  } while (lanes[0].state == AT_WARP_EXCHANGE);
  return lanes[0].state;
}

static bool run_block(Fibers *fibers, unsigned block, unsigned blocks) {
  int threads = fibers->kernel->threads;
  bool backwards = block % 2;
  for (int thread = 0; thread < threads; thread++) {
    Fiber *fiber = &fibers->fibers[thread];
    *fiber = (Fiber){.identity = {thread, block, blocks}, .stack = fiber->stack};
    stack_prepare(&fiber->context, fiber->stack, STACK_BYTES, fiber_main);
  }
  FiberState reached = RUNNABLE;
  while (reached != FINISHED)
    for (int first = 0; first < threads; first += WARP) {
      FiberState state = run_warp(fibers, &fibers->fibers[backwards ? threads - WARP - first : first], backwards);
      if (state == RUNNABLE || (first && state != reached))
        return false;
      reached = state;
    }
  return true;
}

fp8c_status fibers_launch(Fibers *fibers, const Kernel *kernel, unsigned blocks, void **arguments) {
  fibers->kernel = kernel;
  fibers->arguments = arguments;
  fibers->out_of_memory = false;
  for (Fiber *fiber = fibers->fibers; fiber < fibers->fibers + kernel->threads; fiber++)
    fibers->out_of_memory |= !fiber->stack && !(fiber->stack = malloc(STACK_BYTES));
  running = fibers;
  bool converged = true;
  for (unsigned block = 0; block < blocks && converged && !fibers->out_of_memory; block++) {
    converged = run_block(fibers, block, blocks);
    free(fibers->shared);
    fibers->shared = NULL;
  }
  if (fibers->out_of_memory)
    return runtime_fail(FP8C_FAILED, "out of host memory");
  return converged
             ? FP8C_OK
             : runtime_fail(FP8C_FAILED, "internal error: threads of %s wait at different barriers", kernel->name);
}
