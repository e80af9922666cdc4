// The steps that the checks of all ops share. Each reports its error at the call, or at the argument that is to blame.
#pragma once

#include "ir/typecheck/value.h"

// For functions that have a `site`.
#define REFUSE(culprit, ...) (site_fail(site, culprit, __VA_ARGS__), (Node *)NULL)
#define TYPE_TEXT(node) node_type_text(site->graph, node)
#define SIZE_TEXT(dim) dim_text(site->graph->arena, dim, &site->graph->open)

// The first step. It starts `node` with the op's required tensors as operands, and with the first one's type.
bool check_operands(const Site *site, Op op, const Value *arguments, Node *node);
// The last step: the finished node, unless it exceeds a limit on size.
Node *check_and_intern(const Site *site, Node *node);

bool check_wide(const Site *site, const Value *argument, const Node *x);
// Block scales and routes are stored in layouts of their own, so only the ops that know those can read them.
bool check_plain_layout(const Site *site, const Value *argument, const Node *x);
// That it is one value, and not one for each expert.
bool check_shared(const Site *site, const Value *argument, const Node *x);
