// The graph as an ordered list of GEMMs and kernels. It is a side table: fusion never changes a node.
//
// scheduler.h builds it.
#pragma once

#include "passes/kernel/body.h"

// What the passes on the schedule allow.
typedef enum {
  FUSE_PRODUCERS = 1 << 0,
  FUSE_AMAX_CAST = 1 << 1,
  FUSE_TRANSPOSE = 1 << 2,
  HOIST_CONSTANTS = 1 << 3,
  GENERATE_GEMMS = 1 << 4,
  FUSE_GEMM_CONSUMERS = 1 << 5,
  FORCE_GEMM_CONSUMERS = 1 << 6, // Even where the cost model expects a separate kernel to be faster.
} Fusions;

// Kernels merge only within a phase. State is written last, once nothing needs its old value.
typedef enum { PHASE_PREPARE, PHASE_FORWARD, PHASE_BACKWARD, PHASE_UPDATE } Phase;

// A GEMM on cuBLASLt; a fused kernel; or a generated GEMM, which is a kernel whose body has products.
typedef struct Step {
  Phase phase;
  bool is_gemm;
  Gemm gemm;                    // Of a generated one, its first product.
  Body body;                    // Empty for a GEMM on cuBLASLt.
  NodeList roots, reads;        // The values that it makes, and those that it loads.
  int position;                 // In the schedule.
  int depth;                    // The length of the longest chain of its phase's steps that leads to it.
  const char *left_out_of_gemm; // For a kernel that reads a generated GEMM's result: why it is not its epilogue.
  struct Step *merged_into;     // The step that has absorbed this one, if one has.
} Step;

typedef LIST(Step *) StepList;

typedef struct {
  Graph *graph;
  Fusions fusions;
  Boundaries boundaries;
  Step **producer; // By node id: the step that has it as a root.
  StepList steps;
} Schedule;

// The GEMMs that this step's own kernel multiplies out.
NodeList step_gemms(Arena *arena, const Step *step);
// The step's body under the present boundaries, for these roots.
Body step_body_for(Schedule *schedule, Arena *arena, const Step *step, NodeList roots);
// Also brings up to date what follows from the body.
void step_set_body(Step *step, Body body);

// The node whose buffer holds this one: see Storage.
Node *schedule_holder(const Schedule *schedule, const Node *node);
// Prints the IR with each stored value's step as a comment.
void schedule_print(Text *out, const Schedule *schedule);
// Unique names for the stored values, by node id.
const char **schedule_name_nodes(const Schedule *schedule);
