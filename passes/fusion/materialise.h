// The first stage of scheduling: which values must exist in memory. These are results, reductions, transposes, the
// operands and results of GEMMs, and the points where an expression grows too large for one kernel.
#pragma once

#include "passes/fusion/schedule.h"

// Fills in the schedule's boundaries, and gives each such value a step of its own.
void materialise_values(Schedule *schedule);
