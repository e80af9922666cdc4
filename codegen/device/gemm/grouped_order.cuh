// The order of tiles in experts' GEMMs: one expert after another, each walked as a dense GEMM is. Only the device knows
// how many rows each has, so a warp works the order out for itself. All of its lanes must take part.
#pragma once

#include "experts.cuh"
#include "tile_order.cuh"

namespace fp8c {

// Each lane gets the sum up to and with its own value.
DEVICE unsigned warp_running_sum(unsigned value) {
  unsigned total = value;
  UNROLL
  for (int distance = 1; distance < WARP; distance *= 2) {
    unsigned other = as_bits(shuffle_xor(as_float(total), distance));
    value += thread_index() & distance ? other : 0;
    total += other;
  }
  return value;
}

DEVICE Order order_of(const TiledCall &call) {
  return {{(const i32 *)call.groups.order, call.groups.slots, call.groups.experts}};
}

template <class G> struct GroupedOrder {
  const TiledCall &call;
  unsigned index = block_index();
  int expert = 0;          // Whose tile that is, once has_work has looked.
  unsigned first_tile = 0; // That expert's.

  DEVICE unsigned clusters_down(int of_expert) const {
    if constexpr (G::GROUPING == GROUPED_INNER)
      return clusters_in(call, call.tiles_down);
    int rows = order_of(call).expert(of_expert).rows;
    return clusters_in(call, rows ? (rows - 1) / TILE_HEIGHT + 1 : call.groups.least_tiles);
  }
  DEVICE unsigned tiles_of(int of_expert) const { return clusters_down(of_expert) * call.cluster * call.tiles_across; }

  // Goes past the experts whose tiles all come before this one, a warp's worth of them at a time.
  DEVICE bool has_work() {
    if constexpr (G::GROUPING == GROUPED_INNER) {
      expert = index / tiles_of(0);
      first_tile = expert * tiles_of(0);
    } else {
      for (unsigned passed = WARP; passed == WARP && expert < call.groups.experts; expert += passed) {
        int mine = expert + thread_index() % WARP;
        unsigned tiles = mine < call.groups.experts ? tiles_of(mine) : 0;
        bool is_passed = first_tile + warp_running_sum(tiles) <= index;
        passed = warp_sum(is_passed);
        first_tile += warp_sum(is_passed ? tiles : 0);
      }
    }
    return expert < call.groups.experts;
  }

  DEVICE void advance() { index += block_count(); }

  DEVICE Work work() const {
    constexpr int DEPTH = TILE_DEPTH / sizeof(typename G::A);
    Expert mine = order_of(call).expert(expert);
    Work work = place_of_tile(call, index - first_tile, index & (call.cluster - 1), clusters_down(expert));
    work.expert = expert;
    if constexpr (G::GROUPING == GROUPED_ROWS) {
      work.first_row = mine.start(), work.rows = mine.rows;
      work.end_step = mine.rows ? call.steps : 0;
    } else {
      work.rows = call.rows;
      work.first_step = mine.start() / DEPTH;
      work.end_step = work.first_step + (call.steps ? divide_up(mine.rows, DEPTH) : 0);
    }
    return work;
  }
};

template <class G> DEVICE auto tile_order(const TiledCall &call) {
  if constexpr (G::GROUPING == UNGROUPED)
    return DenseOrder{call};
  else
    return GroupedOrder<G>{call};
}

// A dense GEMM counts as expert 0.
DEVICE GemmScales scales_of_a(const TiledCall &call, int expert) {
  GemmScales scales = call.scale_a;
  scales.data += expert * call.groups.a.scales_apart;
  return scales;
}

DEVICE GemmScales scales_of_b(const TiledCall &call, int expert, int product) {
  GemmScales scales = call.scale_b[product];
  scales.data += expert * call.groups.b[product].scales_apart;
  return scales;
}

} // namespace fp8c
