// The cpu target's stand-in for cuBLASLt.
#pragma once

#include "runtime/error.h"
#include "runtime/gemm_call.h"

// cuBLASLt's rules for FP8 on sm_90, so that a plan that a GPU would refuse is refused here too.
bool cublas_would_take(const GemmCall *call);
// GemmCall.sums, each added up as the plain kernel would. The caller frees them. NULL if memory runs out.
float *host_gemm_sums(const GemmCall *call);
