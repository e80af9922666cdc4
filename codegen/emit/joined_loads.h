// A concat of loads along columns. A chunk lies in just one side, so a thread picks its address and loads only that.
#pragma once

#include "codegen/emit/emitter.h"

// Gives up the sides that only such a concat uses, so that they are not printed.
void skip_joined_sides(Emitter *emitter);
// An expression for all of a thread's rows.
const char *emit_joined_load(Emitter *emitter, const Term *term);
