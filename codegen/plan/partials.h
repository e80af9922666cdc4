// A reduction that spans blocks, other than an amax, leaves each block's share in memory for a second kernel.
#pragma once

#include "codegen/plan/planner.h"

// What the first kernel writes.
Product partial_bytes(const Body *body, const Geometry *geometry, const Write *write);
void planner_add_partials_launch(Planner *planner, const KernelSpec *first, const Write *write);
