// An amax down a tile needs all of the tile's rows before any row can be scaled. So its operand is computed in a loop
// of its own, before the main one, and what the main loop needs from there is kept in registers.
#pragma once

#include "codegen/emit/emitter.h"

// Prints one such loop, and the amaxes that it completes. False if none was left.
bool emit_tile_amaxes(Emitter *emitter);
