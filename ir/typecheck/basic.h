// Type rules for every op but those on blocks and the matrix products, which build on these.
#pragma once

#include "ir/typecheck/checks.h"

// op_apply for such an op.
Node *apply_basic_op(const Site *site, Op op, const Value *arguments);

// Shorthands for code that builds nodes. Given NULL, from an earlier error, they return NULL.
Node *build_unary(const Site *site, Op op, Node *x);
Node *build_binary(const Site *site, Op op, Node *a, Node *b);
Node *build_cast(const Site *site, Node *x, DType dtype);
Node *build_shaped(const Site *site, Op reshape_or_broadcast, Node *x, const Shape *shape);

// The type of arithmetic on these values.
DType op_common_dtype(Node *const *operands, int count);
// Casts the node's first two operands to f32 if their types differ.
bool promote_pair(const Site *site, Node *node, const Value *arguments);
