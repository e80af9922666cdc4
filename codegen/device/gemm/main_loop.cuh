// The multipliers: two warpgroups, each with 64 rows of the tile. While one waits for the tensor cores, the other adds
// up its last step. Sums and scales are taken in cuBLASLt's order, so that the bits are its bits.
#pragma once

#include "split_k.cuh"

namespace fp8c {

// Of the thread's two rows, for sums.values[i].
template <class G> DEVICE float scale_of_row(const Ring<G> &ring, int i) {
  return in_shared_memory<float>(ring.scales_of_a() + Sums<G>::row(i) * sizeof(float));
}

// For sums.values[i] and the next.
template <class G> DEVICE float2 scales_of_columns(const Ring<G> &ring, int i) {
  return in_shared_memory<float2>(ring.scales_of_b() + Sums<G>::column(i) * sizeof(float));
}

// The tensor cores sum 128 columns over one step, and `sums` takes that in f32, with the step's block scales if it has
// any. The stage is released as soon as nothing more is needed from it.
template <class G>
DEVICE void add_step(Sums<G> &sums, const Ring<G> &ring, SharedAddress a, int place_in_group, int cluster) {
  constexpr int COUNT = BLOCK / 2;
  UNROLL
  for (int first = 0; first < sums.COUNT; first += COUNT) {
    float step[COUNT], upper = 1, lower = 1;
    float2 columns[COUNT / 4];
    start_products<typename G::A, typename G::B>(step, a, ring.b() + 2 * first * TILE_DEPTH, false);
    if constexpr (G::SCALES == SCALES_1X128_BY_1X128) {
      sync_warp(); // Or the assembler moves these loads in between the wgmmas, which holds those up.

      upper = scale_of_row(ring, 0), lower = scale_of_row(ring, 2);
      UNROLL
      for (int i = 0; i < COUNT; i += 4)
        columns[i / 4] = scales_of_columns(ring, first + i);
    } else if constexpr (G::SCALES == SCALES_1X128_BY_128X128) {
      float of_block = in_shared_memory<float>(ring.scales_of_b() + (2 * first + place_in_group) * sizeof(float));
      upper = scale_of_row(ring, 0) * of_block, lower = scale_of_row(ring, 2) * of_block;
    }
    finish_products(step);
    if (first + COUNT == sums.COUNT)
      ring.release(cluster);
    UNROLL
    for (int i = 0; i < COUNT; i++) {
      float &sum = sums.values[first + i], scale = i & 2 ? lower : upper;
      if constexpr (G::SCALES == SCALES_1X128_BY_1X128)
        sum = fmaf(scale * (i % 2 ? columns[i / 4].y : columns[i / 4].x), step[i], sum);
      else if constexpr (G::SCALES == SCALES_1X128_BY_128X128)
        sum = fmaf(scale, step[i], sum);
      else
        sum += step[i];
    }
  }
}

template <class G> DEVICE void apply_row_scales(Sums<G> &sums) {
  const Ring<G> ring;
  float upper = scale_of_row(ring, 0), lower = scale_of_row(ring, 2);
  UNROLL
  for (int i = 0; i < sums.COUNT; i++) {
    float2 columns = scales_of_columns(ring, i / 4 * 4);
    sums.values[i] = sums.values[i] * (i % 2 ? columns.y : columns.x) * (i & 2 ? lower : upper);
  }
}

DEVICE float scalar_scale(const GemmScales &scales) { return scales.data ? *scales.data : 1.0F; }

template <class G> DEVICE void multiply_tile(const TiledCall &call, const Work &work, Ring<G> &ring, Sums<G> &sums) {
  if constexpr (G::SUMS == SLOW) {
    UNROLL
    for (int i = 0; i < sums.COUNT; i++)
      sums.values[i] = 0;
  }

  int rows_of_warpgroup = uniform_warp_index() / 4 * (G::A_BYTES / 2);
  NO_UNROLL
  for (int step = work.first_step; step < work.end_step; step++, ring.advance()) {
    SharedAddress a = ring.a() + rows_of_warpgroup;
    ring.await_full();
    if constexpr (G::SUMS == FAST) {
      start_products<typename G::A, typename G::B>(sums.values, a, ring.b(), step > work.first_step);
      finish_products(sums.values);
      ring.release(call.cluster);
    } else {
      add_step(sums, ring, a, unsigned(step) % STEPS_IN_GROUP, call.cluster);
    }
  }
}

template <class G> DEVICE void multiply_tiles(const TiledCall &call) {
  Ring<G> ring;
  Handover<G> handover;
  float scalars[G::PRODUCTS];
  UNROLL
  for (int i = 0; i < G::PRODUCTS && G::SCALES == SCALES_SCALAR; i++)
    scalars[i] = scalar_scale(call.scale_a) * scalar_scale(call.scale_b[i]);
  for (TileOrder order{call}; order.has_work(); order.advance()) {
    Sums<G> sums;
    multiply_tile(call, order.work(), ring, sums);
    if constexpr (G::SCALES == SCALES_ROWS) {
      handover.await_row_scales();
      apply_row_scales(sums);
    }
    UNROLL
    for (int i = 0; i < sums.COUNT && G::SCALES == SCALES_SCALAR; i++)
      sums.values[i] *= scalars[i * G::PRODUCTS / sums.COUNT];
    if (call.splits > 1) { // Each block then has just one tile.
      join_splits(call, order, sums, call.rows - order.work().down * TILE_HEIGHT);
      return handover.full().arrive();
    }
    handover.await_free();
    sums.round_into_tile();
    handover.full().arrive();
  }
}

} // namespace fp8c
