// Everything that a model's calls do: its buffers, its kernels' source and its launches, in order. build.h makes it.
#pragma once

#include "codegen/emit/emitter.h"
#include "passes/fusion/schedule.h"

typedef struct {
  Buffer layout; // Must stay the first field: memory.c casts a Buffer * back to its PlannedBuffer.
  const char *name;
  bool is_result; // A tensor of the caller's that the call writes without reading, so its memory is free until then.
  bool is_alias;  // In a typical batch, it borrows such a tensor's memory.
} PlannedBuffer;

typedef struct {
  const char *name, *source;
  int threads, shared_bytes; // As in the runtime's Kernel.
  bool is_optional;          // It only runs where its main loop can, so other targets need not compile it.
  Position where;            // In the model, of the first step that launches it.
} PlannedKernel;

// A number of bytes, as a sum of products of sizes.
typedef LIST(Product) Traffic;

// The compiler's form of the runtime's Launch.
typedef struct {
  fp8c_entry entry;
  LaunchKind kind;
  const Step *step; // NULL for what comes before an entry's first step.
  const char *name, *description;
  int kernel; // An index into the plan's kernels.
  Product blocks;
  int most_blocks;
  Size sorted_rows;
  LIST(int) buffers; // The kernel's arguments: these, by their index in the plan, and then the sizes.
  LIST(Size) sizes;
  GemmPlan gemm;
  TiledPlan *tiled; // NULL unless it is a generated GEMM.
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
  LIST(Packing) packings;
  int clear_kernel, gemm_kernel; // The kernels that the runtime launches for itself; -1 if the model needs none.
} Plan;

void traffic_add(Arena *arena, Traffic *traffic, Dim bytes);
