// What --stats and --check-finite look at. The interpreter and the kernels share these choices.
#pragma once

#include "ir/graph/graph.h"

// What a build records besides its results. None of it changes a bit of them.
typedef struct {
  bool stats, check_finite, profile;
} Instruments;

// If the node is a minimum or maximum with a literal bound at or beyond the range of `type`, the index of its other
// operand; else -1. --stats looks through such a clamp, to count the values that it saturates.
int node_clamped_operand(const Node *node, DType type);
// If the node multiplies or divides a tensor by a scale (one value, or one a row, column or block), the index of that
// tensor among its operands; else -1.
int node_scaled_operand(const Node *node);

// Whether it can give a NaN or an infinity that none of its operands held, so that --check-finite must watch it.
bool node_can_make_non_finite(const Node *node);
// By node id: whether an infinity there may come from a literal in the model, such as a mask's -inf. --check-finite
// then ignores an elementwise op's infinities where its operand is infinite too, and all of any other op's.
bool *graph_find_meant_infinities(const Graph *graph);
