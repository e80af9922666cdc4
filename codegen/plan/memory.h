// Decides where each buffer lies.
//
// Sizes depend on the open dimensions, so offsets cannot be fixed here. This packs the workspace for a typical batch,
// and keeps only the order of the offsets; each call then places the buffers in that order at their true sizes. So
// fewer tokens never need more memory.
#pragma once

#include "codegen/plan/plan.h"

// With `reuse`, buffers whose lives do not overlap share memory.
void plan_memory(Plan *plan, bool reuse);
// A sum of extents that is never less than the bytes of the saved values.
Traffic plan_saved_bound(const Plan *plan);
