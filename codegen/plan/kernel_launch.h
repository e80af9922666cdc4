// The launches for one fused kernel: itself, and one more for each reduction that leaves partial results.
#pragma once

#include "codegen/plan/planner.h"

void planner_add_kernel_launch(Planner *planner, const Step *step);
