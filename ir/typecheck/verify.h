// Checks a graph that a pass has built.
#pragma once

#include "ir/graph/graph.h"

// Type-checks each live node's arguments again, which must give that node. `culprit` names the pass in the error.
bool graph_verify(Graph *graph, const char *culprit);
