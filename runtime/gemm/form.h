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
  int64_t most_tiles;                    // Of all experts together, whatever the routing.
  int cluster, band, splits, prefetches; // See TiledCall.
} GemmForm;

// It depends only on sizes, not on the GPU at hand, so that sums have the same order on every one.
GemmForm gemm_form_choose(const GemmCall *gemm, const TiledPlan *plan, int64_t whole_columns);
// For experts' GEMMs over so many slots. K is never split, and cuBLASLt is never asked.
GemmForm gemm_form_choose_grouped(const GemmCall *gemm, const TiledPlan *plan, int64_t slots);
// The fewest blocks that need no more turns than all of the multiprocessors would. Idle ones leave power for the rest.
unsigned gemm_form_blocks(const GemmForm *form, int multiprocessors);
unsigned gemm_form_grouped_blocks(const GemmForm *form, int multiprocessors);
int gemm_form_kernel(const GemmForm *form, const Launch *launch);
// With the fields that the form sets.
TiledCall gemm_form_call(const GemmForm *form);
// The kernel and the copy engine count in 32 bits.
bool gemm_form_can_count(int64_t rows, int64_t columns, int64_t inner_bytes);
