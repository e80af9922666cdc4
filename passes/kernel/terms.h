// Follows expression trees back to materialised values, and lays each node over the kernel's domain as a term.
#pragma once

#include "passes/kernel/builder.h"

// Loads the node or computes it, unless the body has that term already.
Term *term_for(Builder *builder, Node *node, Access access);
// Computes it even if it is materialised, as its own kernel must.
Term *term_computing(Builder *builder, Node *node, Access access);
// A fold's operand, with its pieces joined.
Term *term_to_fold(Builder *builder, Node *fold, const Production *production);
Term *term_folding_rows(Builder *builder, Node *fold, Term *operand);
