// The reference interpreter: it runs a graph one op at a time, and so defines what the graph means.
#pragma once

#include "ir/graph.h"

// `tensors` hold packed elements, in the order of graph_output_tensors. Fails only for lack of memory.
bool graph_interpret(const Graph *graph, const int64_t *open_sizes, void *const *tensors);
