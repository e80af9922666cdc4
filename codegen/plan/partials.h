// A reduction that spans blocks, other than an amax, leaves each block's share in memory for a second kernel.
#pragma once

#include "codegen/plan/planner.h"

// What the first kernel writes.
Product partial_bytes(const Body *body, const Geometry *geometry, const Write *write);
void planner_add_partials_launch(Planner *planner, const KernelSpec *first, const Write *write);
// Whether the fold has a single part, which the first kernel can leave in the result's own place.
bool partials_are_the_result(const KernelSpec *spec, const Write *write);
