// The kernels that write a route's OrderTable. There is a block for each expert, and a last one for the slots that have
// none. Each block works out for itself where its rows start, so none waits for another.
#pragma once

#include "experts.cuh"

namespace fp8c {

// A stable sort. Each warp takes one stretch of the slots: it counts them first, and then places them.
template <int THREADS> DEVICE void sort_by_ids(const i32 *ids, OrderTable<i32> order) {
  constexpr int WARPS = THREADS / WARP, AT_ONCE = 8;
  await_earlier_kernels();
  unsigned mine = block_index(), experts = order.experts, lane = thread_index() % WARP, warp = thread_index() / WARP;
  Index stretch = divide_up(order.slots, THREADS) * WARP, end = lesser((warp + 1) * stretch, order.slots);
  auto each_slot = [&](auto visit) {
    for (Index first = warp * stretch; first < end; first += AT_ONCE * WARP) {
      unsigned owners[AT_ONCE];
      UNROLL
      for (int i = 0; i < AT_ONCE; i++) // A negative id counts as a large one.
        owners[i] = first + i * WARP + lane < end ? lesser(ids[first + i * WARP + lane].bits, experts) : ~0U;
      UNROLL
      for (int i = 0; i < AT_ONCE; i++)
        visit(first + i * WARP + lane, owners[i]);
    }
  };

  unsigned earlier = 0, own = 0, *counts = (unsigned *)shared_memory<2 * WARPS * sizeof(unsigned)>();
  each_slot([&](Index, unsigned owner) { earlier += owner < mine, own += owner == mine; });
  earlier = warp_sum(earlier), own = warp_sum(own);
  if (lane == 0)
    counts[warp] = earlier, counts[WARPS + warp] = own;
  sync_block();
  Expert expert = {mine, warp_sum(lane < WARPS ? counts[lane] : 0)};
  unsigned placed = warp_sum(lane < warp ? counts[WARPS + lane] : 0);
  if (thread_index() == 0)
    order.firsts()[mine].bits = expert.first;
  if (!own)
    return;

  each_slot([&](Index slot, unsigned owner) {
    unsigned takers = warp_ballot(owner == mine), row = placed + count_bits(takers & ((1U << lane) - 1));
    if (owner == mine) {
      order.sorted_slots()[expert.first + row].bits = slot;
      order.rows_of_slots()[slot].bits = mine < experts ? expert.start() + row : -1;
    }
    placed += count_bits(takers);
  });
}

// An end that falls gives its expert no row, and one that overshoots counts as the last slot. The slots are in order
// already, so they are not listed.
template <int THREADS> DEVICE void sort_by_ends(const i32 *ends, OrderTable<i32> order) {
  await_earlier_kernels();
  auto rows_before = [&](int expert) {
    int furthest = 0;
    for (int i = thread_index() % WARP; i < expert; i += WARP)
      furthest = int(ends[i].bits) > furthest ? ends[i].bits : furthest;
    return lesser(warp_max(furthest), order.slots);
  };
  Expert expert = {block_index(), rows_before(block_index())};
  bool is_routed = expert.index < order.experts;
  Index end = is_routed ? rows_before(expert.index + 1) : order.slots;
  if (thread_index() == 0)
    order.firsts()[expert.index].bits = expert.first;
  for (Index slot = expert.first + thread_index(); slot < end; slot += THREADS)
    order.rows_of_slots()[slot].bits = is_routed ? expert.start() + slot - expert.first : -1;
}

} // namespace fp8c
