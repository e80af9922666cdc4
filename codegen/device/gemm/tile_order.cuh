// Which tiles each block takes. A block is persistent: it takes every block_count()-th piece of work in turn.
#pragma once

#include "gemm_shape.cuh"

namespace fp8c {

struct Work {
  int down, across; // The tile's place in its result, counted in tiles.
  int first_step, end_step;
  int rows;                      // Of that result.
  int expert = 0, first_row = 0; // Whose result it is, and where its rows start in a.

  DEVICE int top() const { return first_row + down * TILE_HEIGHT; }
  DEVICE int rows_left() const { return rows - down * TILE_HEIGHT; }
};

DEVICE unsigned clusters_in(const TiledCall &call, int tiles) { return (tiles + call.cluster - 1) >> call.cluster / 2; }

// Tiles are walked down a band of rows, and then across. The blocks that run at one time then share few rows of a and
// few of b, which stay in L2.
//
// The lower tile of a pair may lie below the result. Its block still runs, since its partner needs its loads.
DEVICE Work place_of_tile(const TiledCall &call, unsigned tile, unsigned rank_in_cluster, unsigned clusters_down) {
  unsigned cluster = tile >> call.cluster / 2, per_band = call.band * call.tiles_across;
  unsigned top = cluster / per_band * call.band, in_band = cluster % per_band;
  unsigned height = clusters_down - top < call.band ? clusters_down - top : call.band;
  return {int((top + in_band % height) * call.cluster + rank_in_cluster), int(in_band / height)};
}

struct DenseOrder {
  const TiledCall &call;
  unsigned index = block_index();

  DEVICE unsigned clusters_down() const { return clusters_in(call, call.tiles_down); }
  DEVICE unsigned split() const { return index % call.splits; }
  DEVICE unsigned tile() const { return index / call.splits; }

  DEVICE bool has_work() const { return index < clusters_down() * call.cluster * call.tiles_across * call.splits; }
  DEVICE void advance() { index += block_count(); }

  DEVICE Work work() const {
    Work work = place_of_tile(call, tile(), index & (call.cluster - 1), clusters_down());
    work.first_step = split() * call.steps / call.splits;
    work.end_step = (split() + 1) * call.steps / call.splits;
    work.rows = call.rows;
    return work;
  }
};

} // namespace fp8c
