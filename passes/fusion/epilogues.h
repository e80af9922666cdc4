// The fourth stage of scheduling: generated GEMMs, and their epilogues.
//
// A generated GEMM is a kernel like any other, some of whose terms are products. So there is no list of epilogues: a
// kernel that reads a GEMM's result joins it if one body can hold both, and the cost model expects a gain. Where it
// cannot, because it needs whole rows, say, the epilogue may still compute one of its values for it.
#pragma once

#include "passes/fusion/schedule.h"

// Gives each FP8 GEMM a body that stores its result, if that pass is on. Experts' GEMMs get one in any case.
void generate_gemms(Schedule *schedule);
void fuse_gemm_consumers(Schedule *schedule);
