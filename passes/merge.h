// The second phase of scheduling: kernels that touch the same bytes become one.
#pragma once

#include "passes/schedule.h"

void merge_kernels(Schedule *schedule);
