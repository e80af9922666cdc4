// Which tiles each block takes. A block is persistent: it takes every block_count()-th piece of work in turn.
#pragma once

#include "gemm_shape.cuh"

namespace fp8c {

struct Work {
  int down, across; // The tile's place, counted in tiles.
  int first_step, end_step;
};

// Tiles are walked down a band of rows, and then across. The blocks that run at one time then share few rows of a and
// few of b, which stay in L2.
struct TileOrder {
  const TiledCall &call;
  unsigned index = block_index();

  DEVICE unsigned clusters_down() const { return (call.tiles_down + call.cluster - 1) >> call.cluster / 2; }
  DEVICE unsigned rank_in_cluster() const { return index & (call.cluster - 1); }
  DEVICE unsigned split() const { return index % call.splits; }
  DEVICE unsigned tile() const { return index / call.splits; }

  DEVICE bool has_work() const { return index < clusters_down() * call.cluster * call.tiles_across * call.splits; }
  DEVICE void advance() { index += block_count(); }

  // The lower tile of a pair may lie below the result. Its block still runs, since its partner needs its loads.
  DEVICE Work work() const {
    unsigned cluster = tile() >> call.cluster / 2, per_band = call.band * call.tiles_across;
    unsigned top = cluster / per_band * call.band, in_band = cluster % per_band;
    unsigned height = clusters_down() - top < call.band ? clusters_down() - top : call.band;
    return {int((top + in_band % height) * call.cluster + rank_in_cluster()), int(in_band / height),
            int(split() * call.steps / call.splits), int((split() + 1) * call.steps / call.splits)};
  }
};

} // namespace fp8c
