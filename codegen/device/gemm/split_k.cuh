// A result of few tiles would leave most of the GPU idle, so several blocks each sum a part of K for one tile. They
// leave their f32 sums in memory, and whichever comes last adds them up. It does so in the order of the parts, so the
// bits are the same on every run; and no block ever waits for another.
#pragma once

#include "pipeline.cuh"
#include "sums.cuh"
#include "tile_order.cuh"

namespace fp8c {

// In memory, a part is each warp's sums in turn, four values at a time, lane beside lane.
template <class G> constexpr int WARP_QUADS = Sums<G>::COUNT / 4 * WARP;
template <class G> constexpr int PART_QUADS = G::MULTIPLIERS *WARP_QUADS<G>;

// All of the multipliers add up one warp's rows. This is all latency, so each thread has many loads in flight.
template <class G> DEVICE void add_up_parts(const float4 *parts, int splits, int warp) {
  constexpr int THREADS = G::MULTIPLIERS * WARP, QUADS = WARP_QUADS<G> / THREADS, AT_ONCE = 4;
  float4 totals[QUADS] = {};
  parts += warp * WARP_QUADS<G> + thread_index();
  NO_UNROLL
  for (int left = splits; left > 0; left -= AT_ONCE, parts += AT_ONCE * PART_QUADS<G>) {
    float4 loaded[AT_ONCE * QUADS];
    UNROLL
    for (int i = 0; i < AT_ONCE * QUADS; i++)
      loaded[i] = i / QUADS < left ? __ldcg(parts + i / QUADS * PART_QUADS<G> + i % QUADS * THREADS) : float4{};
    UNROLL
    for (int i = 0; i < AT_ONCE * QUADS; i++) {
      float4 &total = totals[i % QUADS];
      total = {total.x + loaded[i].x, total.y + loaded[i].y, total.z + loaded[i].z, total.w + loaded[i].w};
    }
  }
  UNROLL
  for (int quad = 0; quad < QUADS; quad++) {
    int i = 4 * (quad * G::MULTIPLIERS + thread_index() / WARP);
    Sums<G>::round_pair_into_tile(warp, i, totals[quad].x, totals[quad].y);
    Sums<G>::round_pair_into_tile(warp, i + 2, totals[quad].z, totals[quad].w);
  }
}

// For the multipliers, in place of round_into_tile. Only the first `rows` of the tile are in the result.
template <class G>
DEVICE void join_splits(const TiledCall &call, const DenseOrder &order, const Sums<G> &sums, int rows) {
  constexpr int THREADS = G::MULTIPLIERS * WARP;
  float4 *parts = (float4 *)call.partials + order.tile() * call.splits * PART_QUADS<G>;
  float4 *mine = parts + order.split() * PART_QUADS<G> + sums.warp() * WARP_QUADS<G> + thread_index() % WARP;
  if (sums.warp() * sums.WARP_ROWS < rows) {
    UNROLL
    for (int i = 0; i < sums.COUNT; i += 4)
      mine[i / 4 * WARP] = {sums.values[i], sums.values[i + 1], sums.values[i + 2], sums.values[i + 3]};
  }
  sync_first_threads<THREADS>();
  if (thread_index() == 0)
    Handover<G>::has_sum() = count_arrival(call.arrivals + order.tile()) == call.splits - 1;
  sync_first_threads<THREADS>();
  NO_UNROLL
  for (int warp = 0; Handover<G>::has_sum() && warp < G::MULTIPLIERS && warp * sums.WARP_ROWS < rows; warp++)
    add_up_parts<G>(parts, call.splits, warp);
}

} // namespace fp8c
