// The launches for one GEMM: on cuBLASLt, or generated, with its epilogue.
#pragma once

#include "codegen/plan/planner.h"

void planner_add_gemm(Planner *planner, const Step *step);
// Adds a launch that zeroes the rows by which this GEMM operand is padded, unless one has already.
void planner_clear_padding_rows(Planner *planner, const Node *node);
