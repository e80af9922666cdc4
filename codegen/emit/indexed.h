// The indexed path. Each element works out its own address from its flat index i, so this is right for any shapes and
// fast for none.
#pragma once

#include "codegen/emit/emitter.h"

// An expression for a TERM_INDEXED_OP or TERM_INDEXED_LOAD.
const char *emit_indexed(Emitter *emitter, const Term *term);
