// Thread counts and tile sizes: the template arguments of device/block.cuh, and the grid that goes with them.
#pragma once

#include "passes/body.h"
#include "runtime/program.h"

typedef struct {
  int across, down, rows, chunks;
  int staging_bytes;
  bool carries; // A block takes many rows in turn, so that it finishes its column folds only once.
  bool backwards;
  Size row_blocks, column_blocks;
} Geometry;

Geometry geometry_choose(const Body *body);
Size size_of_dim(Dim dim);
