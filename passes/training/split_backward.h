// Separates a differentiated graph into its forward and backward parts. Afterwards backward sees forward's values only
// through `saved(...)`: a value that forward stores for it, or an input that it takes again.
#pragma once

#include "ir/graph/graph.h"

// Which FP8 copies backward casts again instead of keeping.
typedef enum { RECOMPUTE_AUTO, RECOMPUTE_WEIGHTS, RECOMPUTE_ALL, RECOMPUTE_COUNT } Recompute;
extern const char *const recompute_names[RECOMPUTE_COUNT];

bool split_backward(Graph *graph, Recompute recompute);
