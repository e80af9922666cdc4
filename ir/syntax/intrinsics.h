// Functions that run at compile time, so that library code can ask about types and shapes.
#pragma once

#include "ir/syntax/syntax.h"

// The outermost module, which all others descend from: the ops and the intrinsics.
Module *intrinsics_module(Context *context);
