// The last stage of scheduling: an order that keeps buffers' lives short, and so the workspace small.
#pragma once

#include "passes/fusion/schedule.h"

// Also closes the gaps that merged and dropped steps have left.
void order_steps(Schedule *schedule);
