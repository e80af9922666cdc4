// The elaborator meets only the code that runs. This warns of the mistakes in the rest that need no types to be seen:
// in a func that is never called, another graph, a gradient without --train, a rule, or a branch of `when`.
#pragma once

#include "ir/syntax/instantiate.h"

void lint_module(Context *context, const Module *module, DefineList defines);
