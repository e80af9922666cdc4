// Moves the adds after a GEMM into it: a bias, and one tensor of the result's shape.
#pragma once

#include "ir/graph/graph.h"

bool absorb_epilogues(Graph *graph);
