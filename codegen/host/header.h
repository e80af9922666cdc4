// model.h: the C interface that all models share, then typed wrappers for this one.
#pragma once

#include "codegen/plan/plan.h"

// `prefix` starts the name of each wrapper.
void emit_header(Text *out, const Plan *plan, const char *prefix);
