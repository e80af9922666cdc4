// Prints a kernel's block amaxes and block scales, against device/blockwise.cuh.
#pragma once

#include "codegen/emit/emitter.h"

// An expression for a TERM_BLOCK_AMAX.
const char *emit_block_amax(const Emitter *emitter, const Term *term);
void emit_block_scales_write(Emitter *emitter, const Write *write, const char *value);
