// Remarks on a finished schedule. They come last, since a merge that is refused early may succeed later.
#pragma once

#include "passes/fusion/schedule.h"

void schedule_explain(Schedule *schedule);
