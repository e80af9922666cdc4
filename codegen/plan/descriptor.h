// A graph's interface, in the form that a model.so shows it.
#pragma once

#include "codegen/plan/plan.h"
#include "ir/graph/graph.h"
#include "runtime/program.h"

// The tensors are in the order of graph_output_tensors. The descriptor's functions are left NULL.
fp8c_descriptor *descriptor_from_graph(const Graph *graph);
// It also tells which inputs backward does not read.
fp8c_descriptor *descriptor_from_plan(const Plan *plan);
// `name` may be NULL.
fp8c_probe *descriptor_probe(const Graph *graph, const Node *node, const char *name, fp8c_probe_kind kind,
                             fp8c_entry entry);
