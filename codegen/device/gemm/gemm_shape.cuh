// What is fixed when a GEMM kernel is compiled: types, tile size, the warps' roles, and the layout of shared memory.
// The compiler chooses these in passes/gemm/tiling.c.
#pragma once

#include "blockwise.cuh"
#include "tiled_call.h"

namespace fp8c {

// SLOW adds each step's sums into f32 registers; FAST leaves them in the tensor cores, which keep fewer bits.
enum Accumulation { SLOW, FAST };

// A block's warps take three roles. The first MULTIPLIERS run the main loop on the tensor cores, and leave each rounded
// tile in shared memory. The next HELPERS run the epilogue from there, while the next tile is multiplied. The last warp
// feeds the main loop, through a ring of STAGES buffers.
//
// A tile is WIDTH wide in all. With two PRODUCTS, its halves are the same columns of each.
template <class TypeOfA, class TypeOfB, class TypeOfResult, ScaleFormatId Scales, Accumulation Sums, int Products,
          int Width, int Stages, int Helpers, Grouping Grouped = UNGROUPED>
struct GemmShape {
  using A = TypeOfA;
  using B = TypeOfB;
  using Result = TypeOfResult;
  static constexpr ScaleFormatId SCALES = Scales;
  static constexpr Accumulation SUMS = Sums;
  static constexpr Grouping GROUPING = Grouped;
  static constexpr int PRODUCTS = Products, WIDTH = Width, COLUMNS = WIDTH / PRODUCTS, STAGES = Stages;
  static constexpr int MULTIPLIERS = 8, HELPERS = Helpers, WARPS = MULTIPLIERS + HELPERS + 1;
  static_assert(WARPS % 4 == 0 && COLUMNS % BLOCK == 0);

  // Shared memory, in bytes from its start. passes/gemm/tiling.c adds up the same parts.
  static constexpr int A_BYTES = TILE_HEIGHT * TILE_DEPTH, STAGE_BYTES = A_BYTES + WIDTH * TILE_DEPTH;
  // Padding the tile's rows spreads each column over the banks.
  static constexpr int TILE = STAGES * STAGE_BYTES, TILE_PITCH = (WIDTH + CHUNK) * sizeof(Result);
  static constexpr int STAGE_SCALES = TILE + TILE_HEIGHT * TILE_PITCH;
  static constexpr int SCALE_BYTES = (TILE_HEIGHT + WIDTH) * sizeof(float);
  static constexpr int BARRIERS = STAGE_SCALES + STAGES * SCALE_BYTES, NOTES = BARRIERS + 128,
                       HELPERS_MEMORY = NOTES + 128;
};

} // namespace fp8c
