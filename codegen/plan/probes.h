// Gives each probe its reading, and adds the launches that scan the values which no kernel computes.
#pragma once

#include "codegen/plan/planner.h"

// Returns the buffer of their readings.
int planner_add_probes(Planner *planner, KernelProbes probes);
// These add the launches of --check-finite: for the inputs that this entry is the first to use, and after a step.
void planner_scan_inputs(Planner *planner);
void planner_scan_results(Planner *planner, const Step *step);
