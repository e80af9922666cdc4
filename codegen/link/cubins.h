// Compiles a plan's kernels with NVRTC, in parallel.
#pragma once

#include "codegen/plan/plan.h"
#include "codegen/target.h"
#include "ir/base/file.h"

typedef struct {
  const PlannedKernel *kernel;
  int architecture;
  Bytes image;
  int registers, spilled_bytes;
} CompiledKernel;

typedef LIST(CompiledKernel) CompiledKernels;

// One result for each kernel and architecture: a cubin, or PTX text.
bool cubins_compile(const Plan *plan, const Targets *targets, bool wants_ptx, CompiledKernels *results);
