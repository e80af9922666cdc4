// Prints the values that a kernel loads and computes, one statement or expression each.
#pragma once

#include "codegen/emit/emitter.h"

// Prints the term, its probes and the writes of its value. Does nothing if it has been printed.
void emit_term_and_writes(Emitter *emitter, const Term *term);
