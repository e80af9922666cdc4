// Prints a graph as IR that parses back to the same graph.
#pragma once

#include "ir/graph/graph.h"

// Unique names, by node id, for the inputs, the outputs, named or shared nodes, and those flagged in `also` (which may
// be NULL). The other nodes have none, and print inside their user's expression.
const char **graph_name_nodes(const Graph *graph, const bool *also);

// A name for a node that has none, such as `h.amax`: the nearest name among its operands, then what it is.
const char *node_describe(Arena *arena, const Node *node);

// `comments`, by node id, may be NULL.
void graph_print(Text *out, const Graph *graph, const char *const *names, const char *const *comments);
