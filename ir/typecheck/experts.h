// The type rules of the ops that lead into and out of the experts' values.
//
// Between those ops, a node stands for one value for each expert, and every other op applies to each by itself. So a
// recipe that is written for one linear serves a stack of them. An expert's rows are a dimension like any other.
#pragma once

#include "ir/typecheck/checks.h"

Node *apply_experts_op(const Site *site, Op op, const Value *arguments);
// Equal to `x` with a first axis for the experts.
Node *build_stack(const Site *site, Node *x, int experts);
