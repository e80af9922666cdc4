// What plan.c and its parts share while they turn steps into launches.
#pragma once

#include "codegen/plan/plan.h"

typedef struct {
  Plan *plan;
  const Schedule *schedule;
  Arena *arena;
  fp8c_entry entry;
  const Step *step;
  // By node id.
  const char **names;
  bool *running, *needs_value, *has_clean_padding, *counted, *meant_infinities;
  int (*buffers)[BUFFER_KIND_COUNT]; // An index into the plan's, plus one.
  Table kernel_by_work, kernel_names;
  const Step *previous_kernel;
  bool previous_went_backwards;
} Planner;

// The buffer's index. It is made on first use, and lives at least until the next launch that is added.
int planner_buffer(Planner *planner, const Node *node, BufferKind kind);
// `definition` is one KERNEL.
int planner_add_kernel(Planner *planner, const char *name, int threads, const char *comment, const char *definition);
void planner_add_launch(Planner *planner, PlannedLaunch launch);
void planner_need_clear_kernel(Planner *planner);
void planner_add_kernel_launch(Planner *planner, const Step *step);
void planner_clear_padding_rows(Planner *planner, const Node *node);
void planner_add_gemm(Planner *planner, const Gemm *gemm);
// Gives the buffer of their readings.
int planner_add_probes(Planner *planner, KernelProbes probes);
// These add the launches of --check-finite: for the inputs that this entry is the first to use, and after a step.
void planner_scan_inputs(Planner *planner);
void planner_scan_results(Planner *planner, const Step *step);

Size size_padded(Dim dim, bool padded);
void traffic_add(Arena *arena, Traffic *traffic, Dim bytes);
