// Checks a graph that a pass has built.
#pragma once

#include "ir/graph/graph.h"

// Type-checks each live node's arguments again, which must give that node. `culprit` names the pass in the error.
bool graph_verify(Graph *graph, const char *culprit);
// A size can name an expert's rows without depending on their route. This checks that the route comes first anyway.
bool graph_check_routes(const Graph *graph, NodeList live, Arena *arena);
