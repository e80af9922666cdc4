// Thread counts and tile sizes: the template arguments of device/block.cuh, and the grid that goes with them.
#pragma once

#include "codegen/emit/cover.h"
#include "passes/gemm/tiling.h"
#include "passes/kernel/body.h"

enum { PARTIALS_THREADS = 256 }; // Of the kernel that folds partial results.

typedef struct {
  int across, down;  // A block's threads form a grid of this size.
  int rows, chunks;  // Each thread takes this many rows, and in each this many chunks of eight elements.
  int staging_bytes; // Shared memory, for transposes and column reductions.
  bool persistent; // The grid is limited, and each block loops over many tiles. A column reduction then has few partial
                   // results, and a kernel whose guard is false has few blocks to start.
  bool ragged;     // Some chunk may be cut short or misaligned.
  bool backwards;  // Blocks start from the end, where the kernel before has left data in L2.
  // With more than 0, a few blocks take all of the tiles, and fetch each one's inputs ahead: see device/lookahead.cuh.
  int most_blocks;
  int shared_bytes;               // What the launch gives each block on Hopper.
  Size row_blocks, column_blocks; // With batches, those of each.
  Cover cover;                    // For a kernel that works on each expert. The grid above is then that of all.
  // For a generated GEMM. The fields above then describe the patch that one warp of its epilogue takes.
  Tiling tiling;
  int stages;
} Geometry;

Geometry geometry_choose(const Body *body);
// For a generated GEMM. The patches are the same, and so are the kernel's parameters.
Geometry geometry_with_narrow_tiles(const Body *body);
// Whether a kernel that looks ahead does so for this term.
bool term_is_fetched(const Term *term);
// How many blocks the grid has for each of `row_blocks`.
Size geometry_blocks_across(const Body *body, const Geometry *geometry);
// So many for each batch, if there are batches.
Size geometry_times_batches(const Body *body, int64_t count);
int geometry_threads(const Geometry *geometry);
