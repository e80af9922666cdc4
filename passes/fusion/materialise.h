// The first phase of scheduling: where trees stop.
#pragma once

#include "passes/fusion/schedule.h"

// Fills in the schedule's boundaries, and gives each value that must be stored a step of its own.
void materialise_values(Schedule *schedule);
