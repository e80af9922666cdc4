// The cost model that decides whether work is better done in a GEMM's epilogue or in a kernel of its own.
#pragma once

#include "passes/gemm/tiling.h"
#include "passes/kernel/body.h"

// The faster tiling for a generated GEMM.
Tiling body_tiling(const Body *body);
// Whether it also needs a kernel with narrow tiles, for calls with few tokens.
bool body_needs_narrow_twin(const Body *body);
// An estimate for an H100 and a typical batch, of a kernel or a generated GEMM.
double body_microseconds(const Body *body);
