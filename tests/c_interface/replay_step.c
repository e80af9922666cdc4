// Captures a whole training step under delayed scaling in one CUDA graph, and replays it with new data.
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer.h"

enum { M = 133, K = 64, N = 32, HISTORY = 16 };

#define CHECK(status) ((status) ? (fprintf(stderr, "line %d: %s\n", __LINE__, layer_error()), exit(1)) : (void)0)

static void *zeros(size_t bytes) {
  void *memory;
  CHECK(cudaMallocManaged(&memory, bytes, cudaMemAttachGlobal));
  return memset(memory, 0, bytes);
}

static void fill(fp8c_bf16 *values, int count, uint16_t bits) {
  for (int i = 0; i < count; i++)
    values[i].bits = bits;
}

int main(void) {
  fp8c_model *model;
  fp8c_sizes sizes;
  CHECK(layer_open(0, &model) || layer_sizes(M, &sizes));
  fp8c_bf16 *x = zeros(2 * M * K), *w = zeros(2 * N * K), *y = zeros(2 * M * N);
  fp8c_bf16 *x_grad = zeros(2 * M * K), *w_grad = zeros(2 * N * K), *y_grad = zeros(2 * M * N);
  float *x_amax = zeros(4 * HISTORY), *w_amax = zeros(4 * HISTORY), *grad_amax = zeros(4 * HISTORY);
  void *saved = zeros(sizes.saved_bytes), *workspace = zeros(sizes.workspace_bytes);
  fill(w, N * K, 0x3f80);
  fill(y_grad, M * N, 0x3f80);

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) ||
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int again = 0; again < 2; again++) // Recomputing forward must push nothing.
    CHECK(layer_forward(model, M, x, w, x_amax, w_amax, grad_amax, y, saved, sizes.saved_bytes, workspace,
                        sizes.workspace_bytes, stream));
  CHECK(layer_backward(model, M, x, w, x_amax, w_amax, y_grad, grad_amax, x_grad, w_grad, saved, sizes.saved_bytes,
                       workspace, sizes.workspace_bytes, stream));
  CHECK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&replay, graph, 0));

  static const uint16_t steps[] = {0x4080, 0x4000, 0x4100}; // 4, 2, and then 8, which the old scale saturates at 4.
  for (int step = 0; step < 3; step++) {
    fill(x, M * K, steps[step]);
    CHECK(cudaGraphLaunch(replay, stream) || cudaStreamSynchronize(stream));
    printf("y 0x%04x, w.grad 0x%04x, history %g %g %g %g\n", y->bits, w_grad->bits, x_amax[0], x_amax[1], x_amax[2],
           x_amax[3]);
  }
  CHECK(layer_descriptor()->fallback_gemms(model));
  layer_close(model);
  return 0;
}
