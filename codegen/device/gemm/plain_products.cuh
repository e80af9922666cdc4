// Experts' products where there is no main loop: on other GPUs, on the cpu target, and for f32. cuBLASLt cannot stand
// in, since the host does not know the sizes. Each thread sums its own results, which is slow and right for every
// shape.
#pragma once

#include "grouped_order.cuh"

namespace fp8c {

// A thread's results, from row `top` and column `left` on. Those outside the result are zero. Unrolled, these loops
// take minutes to compile for some GPUs.
template <class G, int ROWS>
DEVICE auto plain_products(const TiledCall &call, const Work &work, int product, Index top, Index left) {
  constexpr int DEPTH = TILE_DEPTH / sizeof(typename G::A);
  constexpr bool BY_BLOCKS = G::SCALES == SCALES_1X128_BY_1X128 || G::SCALES == SCALES_1X128_BY_128X128;
  const GroupedOperand &of_a = call.groups.a, &of_b = call.groups.b[product];
  const auto *a = (const typename G::A *)of_a.matrix.data;
  const auto *b = (const typename G::B *)of_b.matrix.data + work.expert * of_b.rows_apart * of_b.matrix.pitch;
  GemmScales scale_a = scales_of_a(call, work.expert), scale_b = scales_of_b(call, work.expert, product);
  Index rows = lesser(work.rows - top, ROWS), columns = lesser(call.columns - left, CHUNK);
  top += work.first_row;

  PerRow<Vec<typename G::Result, CHUNK>, ROWS> results;
  NO_UNROLL
  for (int row = 0; row < rows; row++) {
    Vec<f32, CHUNK> line;
    NO_UNROLL
    for (int column = 0; column < columns && work.first_step < work.end_step; column++) {
      const auto *from_a = a + (top + row) * of_a.matrix.pitch;
      const auto *from_b = b + (left + column) * of_b.matrix.pitch;
      auto scale = [&](int step) {
        return GEMM_SCALE(scale_a, top + row, step) * GEMM_SCALE(scale_b, left + column, step);
      };
      float sum = 0;
      NO_UNROLL
      for (int step = work.first_step; step < work.end_step; step++) {
        float part = 0;
        NO_UNROLL
        for (Index k = Index(step) * DEPTH; k < lesser(Index(step + 1) * DEPTH, call.groups.inner); k++)
          part += value_of(from_a[k]) * value_of(from_b[k]);
        sum += BY_BLOCKS ? part * scale(step) : part;
      }
      if constexpr (!BY_BLOCKS)
        sum = sum * GEMM_SCALE(scale_a, top + row, 0) * GEMM_SCALE(scale_b, left + column, 0);
      line.words[column] = as_bits(sum);
    }
    results.rows[row] = packed<typename G::Result, CHUNK>(line);
  }
  return results;
}

} // namespace fp8c
