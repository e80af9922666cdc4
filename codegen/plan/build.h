// Turns a schedule into a plan: each step into launches, and each materialised value into a buffer.
#pragma once

#include "codegen/plan/plan.h"

Plan *plan_build(const Schedule *schedule, bool reuse_buffers, Instruments instruments);
