// The launches for one fused kernel: itself, and one more for each reduction that leaves partial results.
#pragma once

#include "codegen/plan/planner.h"

// `launch` has only its kind; or, for a generated GEMM, what gemm_launch.c knows of the products.
void planner_add_kernel_launch(Planner *planner, const Step *step, PlannedLaunch launch);
