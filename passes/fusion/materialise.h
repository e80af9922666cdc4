// The first phase of scheduling: where cones stop.
#pragma once

#include "passes/fusion/schedule.h"

// Fills in the schedule's boundaries, and gives each value that must be stored a step of its own.
void cuts_make_steps(Schedule *schedule);
