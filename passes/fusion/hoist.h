// hoist-const: steps that depend only on const inputs run once, in `prepare`.
#pragma once

#include "passes/fusion/schedule.h"

// Moves those steps to PHASE_PREPARE. It runs before merging, while each step has one root.
void hoist_constant_steps(Schedule *schedule, NodeList live);
bool hoist_reads_only_constants(const Schedule *schedule, const Step *step);
// Why such a step still runs at each call, or NULL.
const char *hoist_obstacle(const Step *step);
