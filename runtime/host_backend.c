// The cpu target. It is for checking, not speed: calls on one model take turns.
#include <pthread.h>
#include <stdlib.h>

#include "runtime/backend.h"
#include "runtime/fibers.h"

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

static fp8c_status host_launch(void *state, int kernel, unsigned blocks, void **arguments, void *stream) {
  (void)stream;
  Host *host = state;
  return fibers_launch(host->fibers, &host->program->kernels[kernel], blocks, arguments);
}

// cuBLASLt's rules for FP8 on sm_90, so that a plan that a GPU would refuse is refused here too.
static bool cublas_would_take(const GemmCall *call) {
  if (call->a.type < FP8C_E4M3)
    return call->a.type == call->b.type && (call->result.type == call->a.type || call->result.type == FP8C_F32);
  long long result_bytes = call->result.type == FP8C_F32 ? 4 : 2;
  long long sizes =
      call->inner | call->a.pitch | call->b.pitch | call->columns * result_bytes | call->result.pitch * result_bytes;
  uintptr_t addresses = (uintptr_t)call->a.data | (uintptr_t)call->b.data | (uintptr_t)call->result.data |
                        (uintptr_t)call->scale_a | (uintptr_t)call->scale_b;
  bool types = call->a.type == FP8C_E4M3 ? call->b.type == FP8C_E4M3 || call->b.type == FP8C_E5M2
                                         : call->a.type == FP8C_E5M2 && call->b.type == FP8C_E4M3;
  bool epilogue = !(call->bias.data && call->result.type == FP8C_F32) && call->addend.pitch * result_bytes % 16 == 0;
  return types && epilogue && sizes % 16 == 0 && addresses % 16 == 0 && !call->a.transposed && !call->b.transposed &&
         (!call->row_scales || (call->scale_a && call->scale_b));
}

// The plain kernel stands in for cuBLASLt as well.
static fp8c_status host_gemm(void *state, const GemmCall *call, void *workspace, void *stream, bool *refused) {
  (void)workspace;
  *refused = !cublas_would_take(call);
  return *refused ? FP8C_OK
                  : host_launch(state, ((Host *)state)->program->gemm_kernel, 1, (void *[]){(void *)call}, stream);
}

static const char *host_gemm_provider(void *state) {
  (void)state;
  return "cpu";
}

const Backend fp8c_host_backend = {.gemm_provider = host_gemm_provider,
                                   .checks_workspace = true,
                                   .open = host_open,
                                   .close = host_close,
                                   .enter = host_enter,
                                   .leave = host_leave,
                                   .launch = host_launch,
                                   .gemm = host_gemm};
