// Thread counts and tile sizes: the template arguments of device/block.cuh, and the grid that goes with them.
#pragma once

#include "passes/kernel/body.h"
#include "runtime/program.h"

typedef struct {
  int across, down, rows, chunks;
  int staging_bytes;
  bool persistent; // The grid is limited, and each block takes many places: to finish its column folds once, or to
                   // leave a closed guard soon.
  bool ragged; // Some chunk of eight elements may be cut short or misaligned.
  bool backwards;
  Size row_blocks, column_blocks;
} Geometry;

Geometry geometry_choose(const Body *body);
Size size_of_dim(Dim dim);
// At least one, even for no elements.
Size blocks_for(Dim extent, int per_block);
