// A tuning file is text: a line with the format's version, then `CANDIDATE KEY` for each GEMM.
#pragma once

#include "codegen/plan/plan.h"

// These add to `tunings`. A later choice for a GEMM replaces an earlier one.
bool tuning_file_read(Context *context, const char *path, Tunings *tunings);
void tunings_put(Arena *arena, Tunings *tunings, Tuning tuning);
// Whether any of the plan's tunings has the sizes of one of its GEMMs, and is for this kind of device.
bool tunings_may_apply(const Plan *plan, bool on_cpu);

bool tuning_file_write(Context *context, const char *path, Tunings tunings);
