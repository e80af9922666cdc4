// Fusion: groups the graph's nodes into kernels, and orders those and the GEMMs. It has five stages.
//
// 1. Choose the values that must be materialised in memory, and give each a step of its own (materialise.h).
//    The steps that need only constants move to `prepare` (hoist.h).
// 2. Merge kernels that touch the same bytes (merge.h).
// 3. Store a value that several kernels compute, where that is cheaper; drop what nothing reads (stores.h).
// 4. Give FP8 GEMMs kernels of their own, and move what reads their results into those (epilogues.h).
// 5. Order the steps (order.h).
#pragma once

#include "passes/fusion/schedule.h"

Schedule *schedule_build(Graph *graph, Fusions fusions);
