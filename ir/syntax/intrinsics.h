// Functions that run at compile time, so that library code can ask about types and shapes.
#pragma once

#include "ir/syntax/syntax.h"

// The module at the root of all others: the ops and the intrinsics.
Module *intrinsics_module(Context *context);
