// A launch of the kind LAUNCH_GEMM.
#pragma once

#include "runtime/call/run.h"
#include "runtime/gemm/tuning.h"

// Takes the call's candidate, or else the tuned one, or else the default.
fp8c_status gemm_run(const Run *run, const Launch *launch);
// Fills in what a profiler is told about a GEMM. `key` holds the text of its gemm_key.
void gemm_describe_launch(const Run *run, const Launch *launch, fp8c_launch *told, char key[GEMM_KEY_BYTES]);
