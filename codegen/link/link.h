// Makes the shared library from a plan.
#pragma once

#include "codegen/link/cubins.h"

// `cubins` is empty for the cpu target.
bool link_model(const Plan *plan, const Targets *targets, CompiledKernels cubins, const char *prefix, Bytes *library);
