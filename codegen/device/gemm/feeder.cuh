// The warp that loads operands and scales, a few steps ahead of the main loop.
#pragma once

#include "grouped_order.cuh"
#include "pipeline.cuh"

namespace fp8c {

// b is loaded in two halves: from two weights, or from neighbouring rows of one.
template <class G> DEVICE const TensorMap &map_of_half(const TiledCall &call, int half) {
  return call.b[G::PRODUCTS == 2 ? half : 0];
}

template <class G> DEVICE int row_of_half(const Work &work, int half) {
  return work.across * G::COLUMNS + (G::PRODUCTS == 2 ? 0 : half * G::WIDTH / 2);
}

// In b's map, which has the weights of all experts.
template <class G> DEVICE int mapped_row_of_half(const TiledCall &call, const Work &work, int half) {
  return work.expert * int(call.groups.b[G::PRODUCTS == 2 ? half : 0].rows_apart) + row_of_half<G>(work, half);
}

template <class G> DEVICE GemmScales scales_of_half(const TiledCall &call, const Work &work, int half) {
  return scales_of_b(call, work.expert, G::PRODUCTS == 2 ? half : 0);
}

// One step's scales for 128 rows from `first` on. Their lines are padded, so the copy engine can take them. Addresses
// are worked out once a tile, since the feeder has only a few hundred cycles for each step.
struct BlockScales {
  const float *line = nullptr;
  int bytes = 0;

  DEVICE void start_1x128(const GemmScales &scales, int first, int rows) {
    line = scales.data + first;
    bytes = sizeof(float) * (first >= rows ? 0 : rows - first < BLOCK ? rows - first : BLOCK);
  }

  // It copies no less than 16 bytes, so this takes a group of steps' scales, and the main loop picks its own.
  DEVICE void start_128x128(const GemmScales &scales, int first, int rows) {
    line = scales.data + first / BLOCK * scales.row_stride;
    bytes = first < rows ? STEPS_IN_GROUP * sizeof(float) : 0;
  }

  DEVICE void load(int to, Index offset, Barrier done) const {
    if (bytes)
      copy_bytes(shared_address(to), line + offset, bytes, done);
  }
};

template <class G> struct StepLoader {
  static constexpr bool BY_1X128 = G::SCALES == SCALES_1X128_BY_1X128;
  static constexpr bool HAS_BLOCK_SCALES = BY_1X128 || G::SCALES == SCALES_1X128_BY_128X128;
  static constexpr int HALF_BYTES = G::WIDTH / 2 * TILE_DEPTH, PARTS = G::WIDTH / BLOCK;
  const TiledCall &call;
  const Work work;
  BlockScales of_a, of_b[PARTS];
  const bool has_few_rows = G::GROUPING == GROUPED_ROWS && work.rows_left() <= FEW_ROWS;
  int bytes = (has_few_rows ? FEW_ROWS * TILE_DEPTH : call.a_bytes) + 2 * HALF_BYTES;

  // A dense GEMM's sizes are padded already.
  static DEVICE int whole(int rows) { return G::GROUPING == UNGROUPED ? rows : padded(rows); }

  DEVICE StepLoader(const TiledCall &call, const Work &work) : call(call), work(work) {
    if constexpr (HAS_BLOCK_SCALES) {
      of_a.start_1x128(scales_of_a(call, work.expert), work.top(), work.first_row + whole(work.rows));
      bytes += of_a.bytes;
      UNROLL
      for (int part = 0; part < PARTS; part++) {
        if constexpr (BY_1X128)
          of_b[part].start_1x128(scales_of_half<G>(call, work, part), row_of_half<G>(work, part), whole(call.columns));
        else
          of_b[part].start_128x128(scales_of_half<G>(call, work, part), row_of_half<G>(work, part), call.columns);
        bytes += of_b[part].bytes;
      }
    }
  }

  DEVICE void load(const Ring<G> &ring, int step) const {
    int k = step * TILE_DEPTH, mine = work.down % 2;
    ring.full().arrive_expecting(bytes);
    copy_box(ring.a(), has_few_rows ? call.groups.few_rows : call.a, work.top(), k, ring.full());
    if (call.cluster == 2) {
      copy_box_to_both_blocks(ring.b() + mine * HALF_BYTES, map_of_half<G>(call, mine),
                              mapped_row_of_half<G>(call, work, mine), k, ring.full());
    } else {
      UNROLL
      for (int half = 0; half < 2; half++)
        copy_box(ring.b() + half * HALF_BYTES, map_of_half<G>(call, half), mapped_row_of_half<G>(call, work, half), k,
                 ring.full());
    }
    if constexpr (HAS_BLOCK_SCALES) {
      of_a.load(ring.scales_of_a(), step * call.scale_a.depth_stride, ring.full());
      UNROLL
      for (int part = 0; part < PARTS; part++)
        of_b[part].load(ring.scales_of_b() + part * BLOCK * sizeof(float),
                        BY_1X128 ? step * call.scale_b->depth_stride : step & -STEPS_IN_GROUP, ring.full());
    }
  }
};

// Row scales are not padded, so the copy engine cannot take them. The warp's lanes fetch them as a tile starts, and
// store them once its steps are on their way.
template <class G> struct RowScales {
  static constexpr int PER_LANE = BLOCK / WARP, LINES = 1 + G::WIDTH / BLOCK; // One for a, and then b's.
  float values[LINES * PER_LANE];

  DEVICE RowScales(const TiledCall &call, const Work &work) {
    UNROLL
    for (int i = 0; i < LINES * PER_LANE && G::SCALES == SCALES_ROWS; i++) {
      int line = i / PER_LANE, first = line ? row_of_half<G>(work, line - 1) : work.top();
      int row = first + i % PER_LANE * WARP + thread_index() % WARP;
      GemmScales scales = line ? scales_of_half<G>(call, work, line - 1) : scales_of_a(call, work.expert);
      values[i] = row < (line ? call.columns : work.first_row + work.rows) ? scales.data[row] : 0;
    }
  }

  DEVICE void store(Handover<G> &handover) const {
    sync_warp();
    handover.await_tile_before();
    UNROLL
    for (int i = 0; i < LINES * PER_LANE; i++)
      in_shared_memory<float>(Ring<G>{}.scales_of_a() + (i * WARP + thread_index() % WARP) * sizeof(float)) = values[i];
    handover.row_scales_full().arrive();
  }
};

// L2 is coherent, so this is safe before the kernels that came earlier have ended, even if they write b.
template <class G> DEVICE void prefetch_weights(const TiledCall &call) {
  int lane = thread_index() % WARP, half = lane % 2;
  if (lane <= G::PRODUCTS && (G::GROUPING == UNGROUPED || call.steps))
    prefetch_map(lane ? call.b[lane - 1] : call.a);
  if (G::GROUPING == GROUPED_ROWS && lane == 0 && call.steps)
    prefetch_map(call.groups.few_rows);
  if constexpr (G::GROUPING != UNGROUPED) // Which weights are needed is not known yet.
    return;
  Work work = DenseOrder{call}.work();
  if (int step = work.first_step + lane / 2; lane / 2 < call.prefetches && step < work.end_step)
    prefetch_box(map_of_half<G>(call, half), row_of_half<G>(work, half), step * TILE_DEPTH);
}

template <class G> DEVICE void feed_steps(const TiledCall &call, const Work &work, Ring<G> &ring) {
  StepLoader<G> loader(call, work);
  NO_UNROLL
  for (int step = work.first_step; step < work.end_step; step++, ring.advance()) {
    ring.await_free();
    loader.load(ring, step);
  }
}

// A block must not exit while its partner can still arrive at its barriers.
template <class G> DEVICE void await_partner(const TiledCall &call, Ring<G> ring) {
  for (int stage = 0; stage < G::STAGES && call.cluster == 2; stage++, ring.advance())
    ring.await_free();
}

template <class G> DEVICE void feed_dense_tiles(const TiledCall &call) {
  bool leads = thread_index() % WARP == 0;
  if (!leads && G::SCALES != SCALES_ROWS)
    return;
  Ring<G> ring;
  Handover<G> handover;
  for (DenseOrder order{call}; order.has_work(); order.advance()) {
    Work work = order.work();
    RowScales<G> row_scales(call, work);
    if (leads)
      feed_steps(call, work, ring);
    if constexpr (G::SCALES == SCALES_ROWS)
      row_scales.store(handover);
  }
  if (leads)
    await_partner(call, ring);
}

// The stage is full once its first step has been loaded, or at once if there is none.
template <class G> DEVICE void announce(const Ring<G> &ring, Note note) {
  ring.await_free();
  ring.note() = note;
  if (note.first_step == note.end_step)
    ring.full().arrive();
}

// All lanes work out the order. Only the elected one has its place in the ring.
template <class G> DEVICE void feed_grouped_tiles(const TiledCall &call) {
  Ring<G> ring;
  Handover<G> handover;
  for (GroupedOrder<G> order{call}; order.has_work(); order.advance()) {
    Work work = order.work();
    RowScales<G> row_scales(call, work);
    if (is_elected()) {
      announce(ring, {work.first_step, work.end_step, work.rows_left(), work.expert});
      if (work.first_step == work.end_step)
        ring.advance();
      feed_steps(call, work, ring);
    }
    if constexpr (G::SCALES == SCALES_ROWS)
      row_scales.store(handover);
  }
  if (is_elected()) {
    announce(ring, {0, 0, 0, NO_MORE_TILES});
    await_partner(call, ring);
  }
}

template <class G> DEVICE void feed_tiles(const TiledCall &call) {
  if constexpr (G::GROUPING == UNGROUPED)
    feed_dense_tiles<G>(call);
  else
    feed_grouped_tiles<G>(call);
}

} // namespace fp8c
