// The C side of a model: the tables that the runtime walks at each call (runtime/program.h).
#pragma once

#include "codegen/plan/plan.h"
#include "codegen/target.h"

// `prefix` starts every name that the model exports. The code embeds each kernel from the files named below.
void emit_host_code(Text *out, const Plan *plan, const Targets *targets, const char *prefix);

// Every kernel, as one C++ file for the cpu target.
void emit_host_kernels(Text *out, const Plan *plan);

const char *kernel_source_file(Arena *arena, const PlannedKernel *kernel);
const char *kernel_cubin_file(Arena *arena, const PlannedKernel *kernel, int architecture);
