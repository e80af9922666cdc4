// The first argument of a generated GEMM kernel: its operands, and how this call shares out the work.
// Kernels include this too, so it uses no system header.
#pragma once

#include "gemm_call.h"

enum {
  MAX_PRODUCTS = 2,  // GEMMs that share their first operand can be one kernel.
  TILE_HEIGHT = 128, // Rows of the result in one tile.
  TILE_DEPTH = 128,  // How many bytes of the inner axis one step of the main loop takes.
  FEW_ROWS = 16,
};

// The driver's CUtensorMap, which describes a matrix to the copy engine (TMA).
typedef struct {
  unsigned long long opaque[16];
} __attribute__((aligned(64))) TensorMap;

// An operand of experts' GEMMs. An expert's part of it is so many rows, and scales, past that of the one before.
// That is 0 where they share it, and where it has their rows, since the route then says where a part starts.
typedef struct {
  GemmMatrix matrix;
  long long rows_apart, scales_apart;
} GroupedOperand;

typedef struct {
  TensorMap few_rows; // Of a, for a tile that has no more than FEW_ROWS.
  GroupedOperand a, b[MAX_PRODUCTS];
  const void *order; // See device/experts.cuh.
  long long slots, inner;
  int experts;
  int least_tiles; // Down an expert's rows: 1 if even one with none has something to store, and else 0.
} Groups;

typedef struct {
  TensorMap a, b[MAX_PRODUCTS];
  GemmScales scale_a, scale_b[MAX_PRODUCTS];

  // The tiles that cover the result, from `first_row` down. See device/gemm/tile_order.cuh.
  long long first_row;
  int tiles_down, tiles_across;
  int cluster; // 1; or 2 if blocks work in pairs, one tile above the other, and share their loads of b.
  int band;    // How many clusters' rows are walked together.

  int rows, columns, steps;
  int a_bytes;    // Of a, in each step. With few tokens it is less than a tile's worth.
  int prefetches; // How many steps of b to fetch into L2 while the kernel before still runs.

  // With more than one split, each block sums a part of the inner axis for one tile. See device/gemm/split_k.cuh.
  int splits;
  float *partials;
  unsigned *arrivals; // One for each tile, starting at zero.

  // Whether cuBLASLt has made the products for these rows, so that the kernel only runs its epilogue.
  int has_panels;
  const void *panels[MAX_PRODUCTS];
  long long panel_pitch;

  Groups groups;
} TiledCall;
