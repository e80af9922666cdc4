// GEMMs on cuBLASLt. Threads may share a Blas.
#pragma once

#include "ir/tables/target.h"
#include "runtime/error.h"
#include "runtime/gemm_call.h"

enum { BLAS_WORKSPACE_BYTES = 32 << 20 };

#define BLAS_LIBRARY                                                                                                   \
  { "libcublasLt.so.13", "install CUDA 13 or the nvidia-cublas wheel, and set CUDA_HOME to its folder", NULL }

typedef struct Blas Blas;

// These need the model's context to be current. blas_open sets *result, for blas_close, even if it fails.
fp8c_status blas_open(Blas **result, Capabilities capabilities);
void blas_close(Blas *blas);
size_t blas_version(const Blas *blas);
fp8c_status blas_gemm(Blas *blas, const GemmCall *call, void *workspace, void *stream, bool *refused);
