// Each linear of experts gathers its rows into the experts' order, and scatters its result back. This pass moves the
// work between two of them into that order too, so that the scatter and the gather cancel.
#pragma once

#include "ir/graph/graph.h"

bool sort_once(Graph *graph);
