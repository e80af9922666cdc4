// The cpu target. It is for checking, not speed: calls on one model take turns.
#include <pthread.h>
#include <stdlib.h>

#include "runtime/backend.h"
#include "runtime/cpu/fibers.h"
#include "runtime/cpu/gemm.h"

enum { SMALL_GEMM = 1 << 17 };

typedef struct {
  const Program *program;
  Fibers *fibers;
  pthread_mutex_t turn;
} Host;

static fp8c_status host_open(const Program *program, int device, void **state) {
  (void)device;
  Host *host = *state = calloc(1, sizeof *host);
  if (host) {
    *host = (Host){.program = program, .fibers = fibers_new()};
    pthread_mutex_init(&host->turn, NULL);
  }
  return host && host->fibers ? FP8C_OK : runtime_fail(FP8C_FAILED, "out of host memory");
}

static void host_close(void *state) {
  Host *host = state;
  fibers_free(host->fibers);
  pthread_mutex_destroy(&host->turn);
  free(host);
}

static fp8c_status host_enter(void *state) {
  pthread_mutex_lock(&((Host *)state)->turn);
  return FP8C_OK;
}

static void host_leave(void *state) { pthread_mutex_unlock(&((Host *)state)->turn); }

static fp8c_status host_launch(void *state, int kernel, Grid grid, void **arguments, void *stream) {
  (void)stream;
  Host *host = state;
  if (!grid.blocks) // As a GPU does.
    return runtime_fail(FP8C_FAILED, "kernel %s has no blocks", host->program->kernels[kernel].name);
  return fibers_launch(host->fibers, &host->program->kernels[kernel], grid.blocks, arguments);
}

// The plain kernel stands in for cuBLASLt as well. For a large GEMM it only finishes sums that were made faster.
static fp8c_status host_gemm(void *state, const GemmCall *call, void *workspace, void *stream, bool *refused) {
  (void)workspace;
  if ((*refused = !cublas_would_take(call, ((Host *)state)->program->capabilities)))
    return FP8C_OK;
  GemmCall rest = *call;
  float *sums =
      (double)call->rows * (double)call->columns * (double)call->inner > SMALL_GEMM ? host_gemm_sums(call) : NULL;
  rest.sums = sums;
  fp8c_status status =
      host_launch(state, ((Host *)state)->program->gemm_kernel, (Grid){.blocks = 1}, (void *[]){&rest}, stream);
  free(sums);
  return status;
}

static const char *host_gemm_provider(void *state) {
  (void)state;
  return "cpu";
}

// So few that small tests have several tiles for each block, and several panels.
static GemmHardware host_gemm_hardware(void *state) {
  (void)state;
  return (GemmHardware){.multiprocessors = 3, .most_panel_rows = 2 * TILE_HEIGHT};
}

const Backend fp8c_host_backend = {.gemm_provider = host_gemm_provider,
                                   .checks_workspace = true,
                                   .open = host_open,
                                   .close = host_close,
                                   .enter = host_enter,
                                   .leave = host_leave,
                                   .launch = host_launch,
                                   .gemm = host_gemm,
                                   .gemm_hardware = host_gemm_hardware};
