// Which temporary buffers share memory with each other, and with results that are not written yet.
//
// Sizes depend on the open dimensions, so offsets cannot be fixed here. This packs the workspace for a few sizes of
// batch, and keeps only the order of the offsets; each call then places the buffers in those orders at their true
// sizes. So fewer tokens never need more memory.
#pragma once

#include "codegen/plan/plan.h"

// Each buffer's space must be settled.
void plan_packings(Plan *plan, bool remarks);
