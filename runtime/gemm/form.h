// How a generated GEMM runs at one call's sizes. The form is mostly a matter of the kernel's arguments.
//
// - Many tiles: persistent blocks, in pairs that share their loads of the weight.
// - Few tiles, as with few tokens: one block for each tile and part of K, so that the whole GPU streams the weight. A
//   graph that is served has a kernel with narrow tiles for this.
// - Where cuBLASLt is faster, it makes the products, and the kernel runs only the epilogue, if there is one.
#pragma once

#include "runtime/program.h"
#include "runtime/tiled_call.h"

typedef struct {
  bool prefers_library;
  int tile_width; // The plan's, unless this call takes its narrow kernel.
  int tiles_down, tiles_across;
  int cluster, band, splits, prefetches; // See TiledCall.
} GemmForm;

// It depends only on sizes, not on the GPU at hand, so that sums have the same order on every one.
GemmForm gemm_form_choose(const GemmCall *gemm, const TiledPlan *plan, int64_t whole_columns);
// The fewest blocks that need no more turns than all of the multiprocessors would. Idle ones leave power for the rest.
unsigned gemm_form_blocks(const GemmForm *form, int multiprocessors);
