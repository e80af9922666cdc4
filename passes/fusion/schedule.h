// The graph as an ordered list of GEMMs and kernels. It is a side table: fusion never changes a node.
//
// scheduler.h builds it.
#pragma once

#include "passes/kernel/body.h"

// What the passes on the schedule allow.
typedef enum { FUSE_PRODUCERS = 1, FUSE_AMAX_CAST = 2, FUSE_TRANSPOSE = 4, HOIST_CONSTANTS = 8 } Fusions;

// Kernels merge only within a phase. State is written last, once nothing needs its old value.
typedef enum { PHASE_PREPARE, PHASE_FORWARD, PHASE_BACKWARD, PHASE_UPDATE } Phase;

// One GEMM, or one fused kernel.
typedef struct Step {
  Phase phase;
  bool is_gemm;
  Gemm gemm;
  Body body;
  NodeList roots, reads;    // The values that it makes, and those that it loads.
  int position;             // In the schedule.
  int depth;                // The length of the longest chain of its phase's steps that leads to it.
  struct Step *merged_into; // The step that has absorbed this one, if one has.
} Step;

typedef LIST(Step *) StepList;

typedef struct {
  Graph *graph;
  Fusions fusions;
  Boundaries boundaries;
  Step **producer; // By node id: the step that has it as a root.
  StepList steps;
} Schedule;

// The node whose buffer holds this one: see Storage.
Node *schedule_holder(const Schedule *schedule, const Node *node);
// Prints the IR with each stored value's step as a comment.
void schedule_print(Text *out, const Schedule *schedule);
// Unique names for the stored values, by node id.
const char **schedule_name_nodes(const Schedule *schedule);
