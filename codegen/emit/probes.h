// Prints a kernel's probes for --stats and --check-finite, against device/probes.cuh.
#pragma once

#include "codegen/emit/emitter.h"

// Adds the probes' uses of terms to `uses`, by term index.
void count_probe_uses(const KernelSpec *spec, int *uses);
// Marks in `needed` the terms that this one's probes read.
void mark_probe_operands(const Emitter *emitter, const Term *term, bool *needed);
void emit_probes(Emitter *emitter, const Term *term);
