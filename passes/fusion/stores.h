// The third stage of scheduling: with the kernels settled, which values are worth writing to memory.
#pragma once

#include "passes/fusion/schedule.h"

// Where several kernels compute one value, the first stores it and the others load it, if that moves fewer bytes.
void store_shared_values(Schedule *schedule);
// A root whose readers have all joined its kernel need not be written. Drops those writes, and steps left with none.
void drop_unread_values(Schedule *schedule);
