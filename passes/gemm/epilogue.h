// Leaves the adds after a GEMM to cuBLASLt: a bias, and one tensor of the result's shape. That drops a rounding.
#pragma once

#include "ir/graph/graph.h"

// Without `takes_fp8`, only for wide GEMMs.
bool absorb_epilogues(Graph *graph, bool takes_fp8);
