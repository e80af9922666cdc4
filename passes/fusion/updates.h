// New state is written over the old, after all other work. This module sees that no update reads what another has
// overwritten, and that as few as possible go through the workspace for that.
//
// An update may read smaller state, such as a count of steps, because larger states are written first. It may read
// state of its own size at the element that it writes, as an optimiser does; those updates then share a kernel.
#pragma once

#include "passes/fusion/schedule.h"
#include "passes/fusion/tree.h"

// Materialises the new values that cannot be computed in place. Gives, by node id, the updates and results that must be
// one kernel with that one, in the order of their ids; or an empty list.
NodeList *updates_group(Schedule *schedule, const TreeWalker *walker, const int *uses, Arena *arena);
// The updates must be the schedule's last steps.
void updates_order(Schedule *schedule);
