// GEMMs on cuBLASLt. Threads may share a Blas.
#pragma once

#include "runtime/error.h"
#include "runtime/gemm_call.h"

enum { BLAS_WORKSPACE_BYTES = 32 << 20 };

typedef struct Blas Blas;

// These need the model's context to be current. blas_open sets *result, for blas_close, even if it fails.
fp8c_status blas_open(Blas **result, int architecture);
void blas_close(Blas *blas);
size_t blas_version(const Blas *blas);
fp8c_status blas_gemm(Blas *blas, const GemmCall *call, void *workspace, void *stream, bool *refused);
