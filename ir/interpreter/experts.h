// The meaning of the ops that lead into and out of the experts' values.
#pragma once

#include "ir/interpreter/array.h"

// Counts the rows that the route gives each expert, into `rows`, which starts at zero.
void count_routed_rows(const Node *route, const Arrays *source, int64_t slots, int64_t *rows);
// The result starts at zero.
void compute_experts_op(const Node *node, const Arrays *const *operands, const Arrays *result);
