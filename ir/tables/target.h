// The table of targets (targets.def) as data. Kernels include this too, so it uses no system header.
#pragma once

enum Capability {
  // A kernel can be launched while the one before it still runs, and then wait for that one itself.
  DEPENDENT_LAUNCH = 1 << 0,
  // A kernel may let the next one start at once. After sm_90, cuBLAS 13.1 to 13.6 reads some scalars before it waits.
  EARLY_DEPENDENTS = 1 << 1,
  // cuBLASLt has these scale formats.
  ROW_SCALES = 1 << 2,
  BLOCK_SCALES = 1 << 3,
  // runtime/cuda/candidates.c knows which of cuBLASLt's tile sizes are fastest here.
  RANKED_TILES = 1 << 4,
  // Hopper's tensor cores and copy engine, which the generated GEMM needs. Code that uses them runs on no other GPU.
  WGMMA = 1 << 5,
};

typedef unsigned Capabilities;

typedef struct {
  int architecture; // Such as 90.
  Capabilities capabilities;
} Target;

enum {
#define TARGET(sm, capabilities) TARGET_SM_##sm,
#include "targets.def"
  TARGET_COUNT
};

#ifndef __cplusplus
extern const Target known_targets[TARGET_COUNT];

// The row for a GPU of this architecture; zeros if that GPU is too old for FP8.
Target target_for(int architecture);
#endif
