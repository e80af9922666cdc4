// A plan as text, for --emit=plan and the report.
#pragma once

#include "codegen/plan/plan.h"

// One line a launch.
void plan_print(Text *out, const Plan *plan);
const char *launch_kind_name(LaunchKind kind);
// A formula in the open dimensions, such as "8192*M+64".
const char *traffic_text(const Graph *graph, Traffic traffic);
