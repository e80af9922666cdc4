// Prints a Body as a CUDA kernel, one line a node, against the library in device/.
// A kernel has three parts: what is the same for every row, a loop over the thread's rows, and the ends of reductions.
#pragma once

#include "codegen/emit/emitter.h"

KernelText emit_kernel(Arena *arena, const KernelSpec *spec, const char *name);
