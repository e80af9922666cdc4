// Experts' GEMMs, as one launch of a generated kernel. The host never learns how many rows each expert has.
#pragma once

#include "runtime/call/run.h"

fp8c_status gemm_run_grouped(const Run *run, const Launch *launch);
// As if every slot had an expert.
double gemm_grouped_flops(const Run *run, const Launch *launch);
