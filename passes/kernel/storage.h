// How values lie in memory. Padding is a property of a buffer, never of the IR.
#pragma once

#include "passes/gemm/gemm.h"

// Each array is indexed by node id.
typedef struct {
  Node **holder; // The node whose buffer holds this one. A reshape, a restacking or a `saved` shares its operand's.
  bool *pad_columns, *pad_rows; // Its buffer is rounded up to GEMM_ALIGNMENT along that axis.
  bool *saved;                  // Backward reads it, so it lies in the caller's `saved` area.
  Node **routes;                // By the index of their routing.
} Storage;

Storage storage_analyse(const Graph *graph, Arena *arena);

// The caller's tensors are dense and distinct. This adds a `copy` wherever a buffer could not be both what the caller
// holds and what a GEMM or another output needs.
bool storage_place_copies(Graph *graph);
