// Checks a graph that a pass has built.
#pragma once

#include "ir/graph/graph.h"

// Each live node must be what the type checker makes of its own arguments. `culprit` names the pass in the error.
bool graph_verify(Graph *graph, const char *culprit);
