// The only way to make a node from an op's arguments, and the way back.
#pragma once

#include "ir/typecheck/basic.h"

// Checks one argument for each of the op's parameters and returns the node, or NULL after an error.
// An op that would change nothing returns its operand.
Node *op_apply(const Site *site, Op op, const Value *arguments);

// Fills in the arguments that op_apply turns into `node`, which must not be a leaf.
void op_arguments(const Graph *graph, const Node *node, Value arguments[MAX_PARAMETERS]);
