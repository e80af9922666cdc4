// The only way to make a node from an op's arguments, and the way back.
#pragma once

#include "ir/typecheck/value.h"

// Checks one argument for each of the op's parameters and returns the node, or NULL after an error.
// An op that would change nothing returns its operand.
Node *op_apply(const Site *site, Op op, const Value *arguments);

// Fills in the arguments that op_apply turns into `node`, which must not be a leaf.
void op_arguments(const Graph *graph, const Node *node, Value arguments[MAX_PARAMETERS]);

// They are stored in a layout of their own, so only a GEMM can read them.
bool check_not_block_scales(const Site *site, const Value *argument, const Node *x);

// The type of arithmetic on these values.
DType op_common_dtype(Node *const *operands, int count);

// Shorthands for code that builds nodes. They pass a NULL operand on.
Node *build_unary(const Site *site, Op op, Node *x);
Node *build_binary(const Site *site, Op op, Node *a, Node *b);
Node *build_cast(const Site *site, Node *x, DType dtype);
Node *build_shaped(const Site *site, Op reshape_or_broadcast, Node *x, const Shape *shape);
