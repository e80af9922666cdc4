// The choices that are fixed when a generated GEMM is compiled, and what they cost.
// The runtime makes the others at each call: see runtime/gemm/form.h.
#pragma once

#include "passes/gemm/gemm.h"

// The arguments of GemmShape, in codegen/device/gemm/gemm_shape.cuh.
typedef struct {
  int width;   // Of a tile, over all of its products.
  int helpers; // The warps that run the epilogue.
  int threads;
} Tiling;

// Whether the generated GEMM can make this one.
bool tiling_suits(const Gemm *gemm);
// Whether wgmma takes its operands. Experts' GEMMs are generated even if it does not.
bool tiling_has_main_loop(const Gemm *gemm);
// Why one kernel cannot make both, as the two halves of its tiles; or NULL. They may be the same GEMM.
const char *tiling_pair_obstacle(const Gemm *first, const Gemm *second);
// Whether a kernel can make just `columns` of the result's columns, from `first` on.
bool tiling_can_slice(const Gemm *gemm, int64_t first, Dim columns);

// Wide tiles load less for each result, so their main loop is faster. Narrow ones have more warps for the epilogue, and
// spread a small result over more of the GPU. A bare GEMM only stores its one product.
Tiling tiling_wide(void);
Tiling tiling_narrow(const Gemm *gemm, bool is_bare);
// Whether wide tiles of this one product fit, and fill the GPU for a typical batch.
bool tiling_suits_wide(const Gemm *gemm);
// As many stages as fit beside the tile and the helpers' own memory. Also gives the shared memory that it all takes.
int tiling_stages(const Gemm *gemm, Tiling tiling, int bytes_for_each_helper, int *shared_bytes);
// What the main loop takes on an H100 for this many results, if no epilogue holds it up.
double tiling_microseconds(const Gemm *gemm, Tiling tiling, double results);
