// What --stats and --check-finite look at. The interpreter and the kernels share these choices.
#pragma once

#include "ir/graph/graph.h"

// What a build records besides its results. None of it changes a bit of them.
typedef struct {
  bool stats, check_finite, profile;
} Instruments;

// The operand that a minimum or maximum clamps only as a saturating cast to `type` would, or -1.
int node_clamped_operand(const Node *node, DType type);
// The operand that a product or quotient scales by a smaller value, or -1 for any other node.
int node_scaled_operand(const Node *node);

// False if it only passes its operands' values on.
bool node_can_make_non_finite(const Node *node);
// By node id: whether an infinity there may be one that the model wrote, such as a mask's. An elementwise op is
// excused where its operand is infinite too; any other op is excused everywhere.
bool *graph_find_meant_infinities(const Graph *graph);
