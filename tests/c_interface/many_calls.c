// Takes training steps with changing token counts: from eight threads that share one model, and then 10,000 from one.
#include <cuda_runtime_api.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer.h"

enum { K = 128, N = 128, MOST_TOKENS = 20000, THREADS = 8, STEPS = 40, CALLS = 10000 };

#define CHECK(status) ((status) ? (fprintf(stderr, "line %d: %s\n", __LINE__, layer_error()), exit(1)) : (void)0)

typedef struct {
  int number;
  cudaStream_t stream;
  fp8c_bf16 *x, *w, *y, *y_grad, *x_grad, *w_grad;
  void *saved, *workspace;
  uint64_t checksum;
} Caller;

static fp8c_model *model;
static fp8c_sizes sizes;

static void *allocate(size_t bytes) {
  void *memory;
  CHECK(cudaMalloc(&memory, bytes));
  return memory;
}

static fp8c_bf16 *random_tensor(size_t count) {
  fp8c_bf16 *host = malloc(2 * count), *device = allocate(2 * count);
  for (size_t i = 0; i < count; i++)
    host[i].bits = (uint16_t)(0x3e00 | (rand() & 0x81ff));
  CHECK(cudaMemcpy(device, host, 2 * count, cudaMemcpyHostToDevice) || cudaDeviceSynchronize());
  free(host);
  return device;
}

static Caller new_caller(int number) {
  Caller caller = {.number = number,
                   .x = random_tensor(MOST_TOKENS * K),
                   .w = random_tensor(N * K),
                   .y = allocate(2 * MOST_TOKENS * N),
                   .y_grad = random_tensor(MOST_TOKENS * N),
                   .x_grad = allocate(2 * MOST_TOKENS * K),
                   .w_grad = allocate(2 * N * K),
                   .saved = allocate(sizes.saved_bytes),
                   .workspace = allocate(sizes.workspace_bytes)};
  CHECK(cudaStreamCreateWithFlags(&caller.stream, cudaStreamNonBlocking));
  return caller;
}

static void step(const Caller *c, int tokens) {
  CHECK(layer_forward(model, tokens, c->x, c->w, c->y, c->saved, sizes.saved_bytes, c->workspace, sizes.workspace_bytes,
                      c->stream));
  CHECK(layer_backward(model, tokens, c->x, c->w, c->y_grad, c->x_grad, c->w_grad, c->saved, sizes.saved_bytes,
                       c->workspace, sizes.workspace_bytes, c->stream));
}

static void add_to_checksum(Caller *caller, const fp8c_bf16 *device, size_t count) {
  fp8c_bf16 *host = malloc(2 * count);
  CHECK(cudaMemcpyAsync(host, device, 2 * count, cudaMemcpyDeviceToHost, caller->stream) ||
        cudaStreamSynchronize(caller->stream));
  for (size_t i = 0; i < count; i++)
    caller->checksum = caller->checksum * 1000003 + host[i].bits;
  free(host);
}

static void *take_steps(void *argument) {
  Caller *caller = argument;
  caller->checksum = 0;
  for (int i = 0; i < STEPS; i++) {
    int tokens = 1 + (i * 331 + caller->number % 4 * 17) % 3000; // Pairs of threads meet each new shape together.
    step(caller, tokens);
    add_to_checksum(caller, caller->y, (size_t)tokens * N);
    add_to_checksum(caller, caller->x_grad, (size_t)tokens * K);
    add_to_checksum(caller, caller->w_grad, N * K);
  }
  return NULL;
}

static void share_between_threads(Caller *callers) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_create(&threads[i], NULL, take_steps, &callers[i]));
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_join(threads[i], NULL));
  int same = 0;
  for (int i = 0; i < THREADS; i++) {
    uint64_t together = callers[i].checksum;
    take_steps(&callers[i]);
    same += together == callers[i].checksum && together != callers[(i + 1) % THREADS].checksum;
  }
  printf("threads with the bits of a lone call: %d\n", same);
}

static long long bytes_in_use(int on_device) {
  size_t unused, total;
  CHECK(cudaDeviceSynchronize() || cudaMemGetInfo(&unused, &total));
  return (long long)(on_device ? total - unused : mallinfo2().uordblks + mallinfo2().hblkhd);
}

// Every count comes once, in a scattered order.
static int token_count(int call) { return 1 + call * 7919 % MOST_TOKENS; }

// cuBLASLt loads kernels as it needs them, so half of the counts, of every size and alignment, first let it settle.
static void change_token_counts(const Caller *caller) {
  for (int i = 0; i < CALLS; i++)
    step(caller, token_count(i));
  long long host = bytes_in_use(0), device = bytes_in_use(1);
  for (int i = CALLS; i < 2 * CALLS; i++)
    step(caller, token_count(i));
  printf("host growth: %lld\ndevice growth: %lld\n", bytes_in_use(0) - host, bytes_in_use(1) - device);
}

int main(int argc, char **argv) {
  CHECK(layer_open(0, &model) || layer_sizes(MOST_TOKENS, &sizes));
  Caller callers[THREADS];
  for (int i = 0; i < THREADS; i++)
    callers[i] = new_caller(i);
  if (argc > 1 && !strcmp(argv[1], "threads"))
    share_between_threads(callers);
  else
    change_token_counts(callers);
  CHECK(layer_descriptor()->fallback_gemms(model));
  layer_close(model);
  return 0;
}
