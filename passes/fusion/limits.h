// What any one kernel may hold, however it came together.
#pragma once

#include "passes/fusion/schedule.h"

// In steps. Looking at all that lies between two that are further apart would make deep models take quadratic time.
enum { FAR_APART = 256 };

// Why this body, made by joining two steps, must not be: it was refused, is too large, or needs a fusion that is off.
// NULL if nothing speaks against it.
const char *limits_obstacle(const Body *body, Fusions fusions);
// Whether merging adds loads past those that a thread can hold. A tensor that is read at several places counts for
// each.
bool limits_crowds_registers(const Body *merged, const Body *first, const Body *second);
