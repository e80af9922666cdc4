// Launches a generated GEMM: whole, or with cuBLASLt in place of its main loop.
#pragma once

#include "runtime/call/run.h"

// `candidate` is as in fp8c_call: 0 leaves the choice to form.h.
fp8c_status gemm_run_generated(const Run *run, const Launch *launch, const GemmCall *gemm, int candidate);
