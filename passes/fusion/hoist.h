// hoist-const: steps that depend only on const inputs run once, in `prepare`.
#pragma once

#include "passes/fusion/schedule.h"

// Moves them to PHASE_PREPARE. The steps are in `producer`, and not yet merged.
void hoist_constant_steps(Schedule *schedule, NodeList live);
bool hoist_reads_only_constants(const Schedule *schedule, const Step *step);
// Why such a step still runs at each call, or NULL.
const char *hoist_obstacle(const Step *step);
