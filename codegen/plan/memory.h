// Decides in which area each buffer lies.
#pragma once

#include "codegen/plan/plan.h"

// With `reuse`, buffers whose lives do not overlap share memory.
void plan_memory(Plan *plan, bool reuse);
// A sum of extents that is never less than the bytes of the saved values.
Traffic plan_saved_bound(const Plan *plan);
