// What only the kernels of experts have: see device/experts.cuh.
#pragma once

#include "codegen/emit/emitter.h"

// The statements that find a block's `seat` and `expert`.
const char *emit_seating(Emitter *emitter);
// The Strips of a kernel whose domain has an expert's rows.
const char *emit_strips(const Emitter *emitter);
// Where the expert's partial results of this fold go.
const char *emit_partials_address(Emitter *emitter, const Write *write, bool written);

KernelText emit_sort(Arena *arena, const KernelSpec *spec, const char *name);
// The kernel that folds each expert's partial results, `across` results a block.
KernelText emit_finisher(Arena *arena, const KernelSpec *spec, const Write *write, int across, const char *name);
