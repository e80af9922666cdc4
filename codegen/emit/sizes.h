// The compiler's dimensions, as the sizes that the runtime works out at each call.
#pragma once

#include "ir/graph/graph.h"
#include "runtime/program.h"

// An expert's rows give the room for those of all experts.
Size size_of_dim(Dim dim);
// The size, rounded up as a GEMM needs it if `padded`.
Size size_padded(Dim dim, bool padded);
Size size_times(Size size, int64_t factor);
// How many blocks cover the extent: at least one, even for no elements.
Size blocks_for(Dim extent, int per_block);
// For a typical batch.
double size_estimate(Size size);
