// Prints the maps of an access: which rows and columns of a value stand at the domain's.
#pragma once

#include "codegen/emit/emitter.h"

// Given an expression for a row of the domain, one for the value's row. It is negative if there is none.
const char *emit_mapped_row(const Emitter *emitter, Access access, const char *row);
// An expression in `r` and `c` for the value's flat index, which is likewise negative for no element.
const char *emit_flat_index(const Emitter *emitter, Access access);
// The variable that has a row of memory for each of a thread's rows. `row` is an expression in `r`.
const char *emit_picked_rows(Emitter *emitter, const Node *named_after, const char *row);
// The variable that says which columns of memory each chunk takes.
const char *emit_picked_columns(Emitter *emitter, const Node *named_after, Access access);
const char *emit_concat(Emitter *emitter, const Term *term);
