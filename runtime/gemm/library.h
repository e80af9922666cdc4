// A GEMM on cuBLASLt, or on the cpu target's stand-in for it.
#pragma once

#include "runtime/call/run.h"

// The plan with this call's addresses and sizes.
GemmCall gemm_call_from(const Run *run, const GemmPlan *plan);
// Moves the start of an operand and of its scales down by some rows: a whole number of its scales' blocks.
void gemm_skip_rows(GemmMatrix *matrix, GemmScales *scales, int64_t rows);
// If the library refuses it, or there is nothing to sum, a slow kernel of fp8c's own runs it.
fp8c_status gemm_run_on_library(const Run *run, GemmCall gemm, void *scratch);
