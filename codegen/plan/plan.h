// Everything that one call does: its buffers, its kernels' source and its launches, in order.
#pragma once

#include "codegen/emit/kernel.h"
#include "passes/fusion/schedule.h"

typedef struct {
  Buffer layout; // First, so that it leads back here.
  const char *name;
  bool is_result; // The caller's tensor, which the call writes without reading.
} PlannedBuffer;

typedef struct {
  const char *name, *source;
  int threads;
  Position where; // Of its first use.
} PlannedKernel;

typedef LIST(Product) Traffic;

typedef struct {
  fp8c_entry entry;
  LaunchKind kind;
  const Step *step; // NULL for what comes before an entry's first step.
  const char *name, *description;
  int kernel;
  Product blocks;
  LIST(int) buffers;
  LIST(Size) sizes;
  GemmPlan gemm;
  Traffic reads, writes;
} PlannedLaunch;

typedef LIST(Tuning) Tunings;

typedef struct {
  const Graph *graph;
  Tunings tunings; // Their keys need no escapes in C.
  LIST(PlannedBuffer) buffers;
  LIST(PlannedKernel) kernels;
  LIST(PlannedLaunch) launches;
  Instruments instruments;
  LIST(const fp8c_probe *) probes;
  LIST(int) offset_order;
  int clear_kernel, gemm_kernel;
} Plan;

Plan *plan_build(const Schedule *schedule, bool reuse_buffers, Instruments instruments);
// One line a launch.
void plan_print(Text *out, const Plan *plan);
// Says where each buffer lies. With `reuse`, buffers whose lives do not overlap share memory.
void plan_memory(Plan *plan, bool reuse);
// A sum of extents that is never less than the bytes of the saved values.
Traffic plan_saved_bound(const Plan *plan);

// For a typical batch.
double size_estimate(Size size);
const char *launch_kind_name(LaunchKind kind);
const char *traffic_text(const Graph *graph, Traffic traffic);
