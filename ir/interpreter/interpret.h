// The reference interpreter: it runs a graph one op at a time, and so defines what the graph means.
#pragma once

#include "ir/graph/graph.h"

// One node's result, as an Observer sees it. Experts' values follow one another.
typedef struct {
  const Node *node;
  const float *values;
  int64_t count;
  const struct Arrays *result, *const *operands;
} Evaluation;

// What an elementwise op took from one operand, for the element of this index.
float evaluation_operand(const Evaluation *evaluation, int operand, int64_t index);
// Sees each node's values, after those of its operands.
typedef void Observer(void *state, const Evaluation *evaluation);

// `tensors` hold packed elements, in the order of graph_output_tensors. `observe` may be NULL. Fails only for lack of
// memory.
bool graph_interpret(const Graph *graph, const int64_t *open_sizes, void *const *tensors, Observer *observe,
                     void *state);
