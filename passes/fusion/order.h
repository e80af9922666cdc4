// The last phase of scheduling: an order in which buffers die young.
#pragma once

#include "passes/fusion/schedule.h"

// Also closes the gaps that merged and dropped steps have left.
void order_steps(Schedule *schedule);
