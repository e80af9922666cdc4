// An amax down a tile needs all of the tile's rows before any row can be scaled. So its operand is computed in a loop
// of its own, before the main one, and what the main loop needs from there is kept in registers.
#pragma once

#include "codegen/emit/emitter.h"

// Prints those loops, and the amaxes that they complete.
void emit_early_loops(Emitter *emitter);
