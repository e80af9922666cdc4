// The multipliers: two warpgroups, each with 64 rows of the tile. While one waits for the tensor cores, the other adds
// up its last step. Sums and scales are taken in cuBLASLt's order, so that the bits are its bits.
#pragma once

#include "grouped_order.cuh"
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
    // So many loads would queue behind the tensor cores' own, and arrive after the products.
    if constexpr (G::SCALES == SCALES_1X128_BY_1X128) {
      upper = scale_of_row(ring, 0), lower = scale_of_row(ring, 2);
      UNROLL
      for (int i = 0; i < COUNT; i += 4)
        columns[i / 4] = scales_of_columns(ring, first + i);
      sync_warp(); // Or the assembler moves these loads in between the wgmmas, which holds those up.
    }
    start_products<typename G::A, typename G::B>(step, a, ring.b() + 2 * first * TILE_DEPTH, false);
    if constexpr (G::SCALES == SCALES_1X128_BY_128X128) {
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

template <class G> struct ScalarScales {
  float of_product[G::PRODUCTS];

  static DEVICE float read(const GemmScales &scales) { return scales.data ? *scales.data : 1.0F; }

  DEVICE ScalarScales(const TiledCall &call, int expert) {
    UNROLL
    for (int i = 0; i < G::PRODUCTS && G::SCALES == SCALES_SCALAR; i++)
      of_product[i] = read(scales_of_a(call, expert)) * read(scales_of_b(call, expert, i));
  }
};

// Those that apply once, to the finished sums.
template <class G>
DEVICE void apply_scales(Sums<G> &sums, const Handover<G> &handover, const ScalarScales<G> &scalars) {
  if constexpr (G::SCALES == SCALES_ROWS) {
    handover.await_row_scales();
    apply_row_scales(sums);
  }
  UNROLL
  for (int i = 0; i < sums.COUNT && G::SCALES == SCALES_SCALAR; i++)
    sums.values[i] *= scalars.of_product[i * G::PRODUCTS / sums.COUNT];
}

template <class G> DEVICE void hand_over(const Sums<G> &sums, Handover<G> &handover) {
  handover.await_free();
  sums.round_into_tile();
  handover.full().arrive();
}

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

template <class G> DEVICE void multiply_dense_tiles(const TiledCall &call) {
  Ring<G> ring;
  Handover<G> handover;
  ScalarScales<G> scalars(call, 0);
  for (DenseOrder order{call}; order.has_work(); order.advance()) {
    Sums<G> sums;
    multiply_tile(call, order.work(), ring, sums);
    apply_scales(sums, handover, scalars);
    if (call.splits > 1) { // Each block then has just one tile.
      join_splits(call, order, sums, order.work().rows_left());
      return handover.full().arrive();
    }
    hand_over(sums, handover);
  }
}

// The warpgroup's share of the tile is zero, whatever the scales are.
template <class G> DEVICE void sit_out_tile(const TiledCall &call, int steps, Ring<G> &ring, Handover<G> &handover) {
  NO_UNROLL
  for (int step = 0; step < steps || !step; step++, ring.advance()) {
    ring.await_full();
    sync_warp();
    ring.release(call.cluster);
  }
  if constexpr (G::SCALES == SCALES_ROWS)
    handover.await_row_scales();
  hand_over(Sums<G>{}, handover);
}

// An expert's last tile is often less than half full. The warpgroup with no rows leaves the tensor cores to the other.
template <class G> DEVICE void multiply_grouped_tiles(const TiledCall &call) {
  Ring<G> ring;
  Handover<G> handover;
  while (true) {
    ring.await_full();
    Note note = ring.note();
    Work work = {0, 0, uniform(note.first_step), uniform(note.end_step)};
    if (uniform(note.expert) == NO_MORE_TILES)
      return;
    if (work.first_step == work.end_step || uniform(note.rows_left) <= uniform_warp_index() / 4 * (TILE_HEIGHT / 2)) {
      sit_out_tile(call, work.end_step - work.first_step, ring, handover);
      continue;
    }
    ScalarScales<G> scalars(call, note.expert);
    Sums<G> sums;
    multiply_tile(call, work, ring, sums);
    apply_scales(sums, handover, scalars);
    hand_over(sums, handover);
  }
}

template <class G> DEVICE void multiply_tiles(const TiledCall &call) {
  if constexpr (G::GROUPING == UNGROUPED)
    multiply_dense_tiles<G>(call);
  else
    multiply_grouped_tiles<G>(call);
}

} // namespace fp8c
