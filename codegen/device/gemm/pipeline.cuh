// How the roles of a block hand data on: a ring of stages from the feeder to the multipliers, and one tile from those
// to the helpers. Each buffer has a barrier that says it is full, and one that says it is free.
#pragma once

#include "hopper.cuh"

namespace fp8c {

template <class G> DEVICE Barrier barrier(int number) { return {shared_address(G::BARRIERS + 8 * number)}; }

// How many steps' 128 x 128 scales arrive together.
constexpr int STEPS_IN_GROUP = LAYOUT_128X128.padding;

// In a grouped GEMM, a tile's first stage brings all that the multipliers must know of it, so that they spend neither
// time nor registers on the order of tiles. A tile with nothing to sum still takes a stage, and so does the end.
struct alignas(16) Note {
  int first_step, end_step, rows_left, expert;
};
constexpr int NO_MORE_TILES = -1; // As a note's expert.

// One role's place in the ring.
template <class G> struct Ring {
  static_assert(G::STAGES * sizeof(Note) <= G::HELPERS_MEMORY - G::NOTES);
  int stage = 0;
  unsigned lap = 0; // Its parity.

  DEVICE Barrier full() const { return barrier<G>(stage); }
  DEVICE Barrier free() const { return barrier<G>(G::STAGES + stage); }
  DEVICE void await_full() const { full().await(lap); }
  DEVICE void await_free() const { free().await(lap ^ 1); }

  DEVICE SharedAddress a() const { return shared_address(stage * G::STAGE_BYTES); }
  DEVICE SharedAddress b() const { return a() + G::A_BYTES; }
  DEVICE Note &note() const { return in_shared_memory<Note>(G::NOTES + stage * sizeof(Note)); }
  // Offsets in shared memory.
  DEVICE int scales_of_a() const { return G::STAGE_SCALES + stage * G::SCALE_BYTES; }
  DEVICE int scales_of_b() const { return scales_of_a() + TILE_HEIGHT * sizeof(float); }

  DEVICE void advance() {
    if (++stage == G::STAGES)
      stage = 0, lap ^= 1;
  }

  // For each multiplying warp. Both feeders of a pair write into this stage, so both are told.
  DEVICE void release(int cluster) const {
    if (thread_index() % WARP < cluster)
      free().arrive_in_block(thread_index() % WARP);
  }
};

// One role's view of what is handed on once a tile. Every thread of a role arrives at these barriers.
template <class G> struct Handover {
  static_assert(8 * (2 * G::STAGES + 4) <= G::NOTES - G::BARRIERS);
  unsigned turn = 0; // The parity of the tiles that this role has taken.

  static DEVICE Barrier full() { return barrier<G>(2 * G::STAGES); }
  static DEVICE Barrier free() { return barrier<G>(2 * G::STAGES + 1); }
  // Row scales apply once, to the finished sums. They lie where the first stage's block scales would.
  static DEVICE Barrier row_scales_full() { return barrier<G>(2 * G::STAGES + 2); }
  // With a split K: whether this block came last to its tile, and so has the whole sum.
  static DEVICE volatile int &has_sum() { return in_shared_memory<int>(G::BARRIERS + 8 * (2 * G::STAGES + 3)); }

  DEVICE void await_full() { full().await(turn), turn ^= 1; }
  DEVICE void await_free() { free().await(turn ^= 1); }
  DEVICE void await_row_scales() const { row_scales_full().await(turn); }
  DEVICE void await_tile_before() { full().await(turn ^= 1); }
};

template <class G> DEVICE void start_pipeline(const TiledCall &call) {
  if (thread_index() == 0) {
    for (Ring<G> ring; !ring.lap; ring.advance()) {
      ring.full().start(1);
      ring.free().start(G::MULTIPLIERS * call.cluster);
    }
    Handover<G>::full().start(G::MULTIPLIERS * WARP);
    Handover<G>::free().start(G::HELPERS * WARP);
    Handover<G>::row_scales_full().start(WARP);
    publish_barriers();
  }
  sync_block();
  if (call.cluster > 1)
    sync_cluster();
}

} // namespace fp8c
