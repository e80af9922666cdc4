// The cpu target's stand-in for cuBLASLt.
#pragma once

#include "ir/tables/target.h"
#include "runtime/error.h"
#include "runtime/gemm_call.h"

// cuBLASLt's rules on a target with these capabilities, so that a plan that a GPU would refuse is refused here too.
bool cublas_would_take(const GemmCall *call, Capabilities capabilities);
// GemmCall.sums, each added up as the plain kernel would. The caller frees them. NULL if memory runs out.
float *host_gemm_sums(const GemmCall *call);
