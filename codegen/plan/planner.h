// The state of a plan while it is built, and the ways of adding buffers, kernels and launches to it.
#pragma once

#include "codegen/plan/plan.h"

typedef struct {
  Plan *plan;
  const Schedule *schedule;
  Arena *arena;
  fp8c_entry entry; // The entry point and the step that new launches belong to.
  const Step *step;
  // By node id.
  const char **names;
  bool *running, *needs_value, *counted, *meant_infinities; // See KernelSpec.
  bool *has_clean_padding;                                  // A launch has zeroed its padding rows.
  int (*buffers)[BUFFER_KIND_COUNT]; // An index into the plan's buffers, plus one; 0 for none yet.
  Table kernel_by_work; // From a kernel's text without names to its index, so that equal kernels are compiled once.
  Table kernel_names;
  // A kernel that reads what the one before it touched walks the other way, to start on what is still in L2.
  const Step *previous_kernel;
  bool previous_went_backwards;
} Planner;

// The buffer's index. It is made on first use, and lives at least until the next launch that is added.
int planner_buffer(Planner *planner, const Node *node, BufferKind kind);
// From now on, the node's buffer of this kind is the other one.
void planner_share_buffer(Planner *planner, const Node *node, BufferKind kind, BufferKind with);
// Returns the kernel's index. `definition` is the source of one KERNEL.
int planner_add_kernel(Planner *planner, const char *name, int threads, const char *comment, const char *definition);
const char *planner_claim_kernel_name(Planner *planner, const char *name);
// These add a launch's arguments: the buffers that its kernel has asked for, and the open dimensions.
void planner_bind_buffers(Planner *planner, const KernelText *kernel, PlannedLaunch *launch);
void planner_bind_dimensions(const Planner *planner, PlannedLaunch *launch);
void planner_add_launch(Planner *planner, PlannedLaunch launch);
// Adds the kernel that zeroes memory, unless the plan has it.
void planner_need_clear_kernel(Planner *planner);
