// Recognises the arithmetic that device/shortcuts.cuh does in fewer instructions, with the same bits.
#pragma once

#include "codegen/emit/emitter.h"

// An expression for the term, or NULL if there is no shortcut.
const char *emit_shortcut(const Emitter *emitter, const Term *term);
