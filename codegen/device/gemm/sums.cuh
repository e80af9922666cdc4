// A multiplying thread's share of a tile, and its way into shared memory.
#pragma once

#include "hopper.cuh"

namespace fp8c {

// As wgmma lays it out: a warp has 16 rows. Of each eight columns, a thread has two neighbours in one row, and the same
// two in the row eight below.
template <class G> struct Sums {
  static constexpr int COUNT = G::WIDTH / 2, WARP_ROWS = 16;
  float values[COUNT];

  static DEVICE int warp() { return thread_index() / WARP; }
  // Where values[i] lies in the tile.
  static DEVICE int row(int i, int of_warp = warp()) {
    return of_warp * WARP_ROWS + thread_index() % WARP / 4 + (i & 2) * 4;
  }
  static DEVICE int column(int i) { return i / 4 * 8 + thread_index() % 4 * 2 + i % 2; }

  static DEVICE int in_tile(int row, int column) {
    return G::TILE + row * G::TILE_PITCH + column * sizeof(typename G::Result);
  }

  // These two are the GEMM's own rounding.
  static DEVICE void round_pair_into_tile(int of_warp, int i, float first, float second) {
    int at = in_tile(row(i, of_warp), column(i));
    if constexpr (same_type<typename G::Result, f32>)
      in_shared_memory<float2>(at) = {first, second};
    else
      in_shared_memory<unsigned>(at) = encode_pair(typename G::Result{}, first, second);
  }

  DEVICE void round_into_tile() const {
    using Result = typename G::Result;
    if constexpr (same_type<Result, f32>) {
      UNROLL
      for (int i = 0; i < COUNT; i += 2)
        round_pair_into_tile(warp(), i, values[i], values[i + 1]);
    } else {
      int lane = thread_index() % WARP;
      auto pair = [&](int i) { return encode_pair(Result{}, values[i], values[i + 1]); };
      UNROLL
      for (int i = 0; i < COUNT; i += 8)
        store_matrices(shared_address(in_tile(warp() * WARP_ROWS + lane % WARP_ROWS, 2 * i + lane / WARP_ROWS * 8)),
                       pair(i), pair(i + 2), pair(i + 4), pair(i + 6));
    }
  }
};

} // namespace fp8c
