// A graph's interface, in the form that a model.so shows it.
#pragma once

#include "ir/graph.h"
#include "runtime/program.h"

// The tensors are in the order of graph_output_tensors. The descriptor's functions are left NULL.
fp8c_descriptor *descriptor_from_graph(const Graph *graph);
