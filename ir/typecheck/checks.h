// What the type checker's files share. A check_* function completes `node`, whose op and required tensor operands are
// set, and interns it.
#pragma once

#include "ir/typecheck/typecheck.h"

#define REFUSE(culprit, ...) (site_fail(site, culprit, __VA_ARGS__), (Node *)NULL)
#define TYPE(node) node_type_text(site->graph, node)
#define SIZE(dim) dim_text(site->graph->arena, dim, &site->graph->open)

Node *check_and_intern(const Site *site, Node *node);
bool check_wide(const Site *site, const Value *argument, const Node *x);
// Casts the first two operands to f32 if their types differ.
bool promote_pair(const Site *site, Node *node, const Value *arguments);

Node *check_blockwise(const Site *site, Node *node, const Value *arguments);
// From one value for each block of a matrix of this shape.
Node *build_block_scales(const Site *site, const Value *compact, int block_rows, const Shape *shape);
Node *check_matmul(const Site *site, Node *node, const Value *arguments);
Node *check_scaled_matmul(const Site *site, Node *node, const Value *arguments);
