// Amaxes and scales for blocks of 128. The kernel's tiles line up with them, so no amax reaches past a thread block.
#pragma once

#include "folds.cuh"

namespace fp8c {

constexpr int BLOCK = 128, THREADS_IN_LINE = BLOCK / CHUNK;

// Each of a thread's chunks lies in a block of its own.
template <class B, class V> DEVICE auto amax_along_row(B &block, const V &values) {
  static_assert(B::ACROSS % THREADS_IN_LINE == 0);
  auto magnitudes = abs(values);
  Vec<f32, B::CHUNKS == 1 ? 1 : B::LANES> amaxes;
  UNROLL
  for (int first = 0; first < B::LANES; first += CHUNK) {
    float amax = 0;
    UNROLL
    for (int i = first; i < first + CHUNK; i++)
      amax = AMAX::combine(amax, !B::IS_RAGGED || block.has_lane(i) ? lane(magnitudes, i) : 0);
    amax = fold_threads<AMAX, THREADS_IN_LINE>(block, block.has_lane(first) ? amax : 0);
    UNROLL
    for (int i = first; i < first + CHUNK && i < lanes_of<decltype(amaxes)>; i++)
      amaxes.words[i] = as_bits(amax);
  }
  return amaxes;
}

// These two need all of a thread's rows before any can be cast, so they compute the rows for themselves. The compiler
// then finds that the kernel's own loop repeats that work, and does it once.

template <class B, class Rows> DEVICE Vec<f32, 1> amax_of_tile(B &block, Rows row_of) {
  static_assert(B::WIDTH == BLOCK && B::HEIGHT == BLOCK);
  auto amax = total<AMAX>(block);
  EACH_ROW (row)
    amax.add(row, abs(row_of(row)));
  return {{as_bits(fold_threads<AMAX, B::THREADS>(block, amax.value))}};
}

template <class B, class Rows> DEVICE Vec<f32, CHUNK> amax_down_columns(B &block, Rows row_of) {
  static_assert(B::WIDTH == BLOCK && B::HEIGHT == BLOCK && B::ACROSS * 2 == WARP);
  auto amax = column_totals<AMAX>(block);
  EACH_ROW (row)
    amax.add(row, abs(row_of(row)));
  Vec<f32, CHUNK> mine;
  UNROLL
  for (int i = 0; i < CHUNK; i++)
    mine.words[i] = as_bits(AMAX::combine(amax.values[i], shuffle_xor(amax.values[i], B::ACROSS)));
  float *staged = (float *)block.staging();
  sync_block();
  store_words<4>(staged + block.y / 2 * BLOCK + block.x * CHUNK + block.y % 2 * 4,
                 Vec<f32, 4>{{mine.words[block.y % 2 ? 4 : 0], mine.words[block.y % 2 ? 5 : 1],
                              mine.words[block.y % 2 ? 6 : 2], mine.words[block.y % 2 ? 7 : 3]}}
                     .words);
  sync_block();
  if (int column = thread_index(); column < BLOCK) {
    float largest = staged[column];
    UNROLL
    for (int warp = 1; warp < B::THREADS / WARP; warp++)
      largest = AMAX::combine(largest, staged[warp * BLOCK + column]);
    staged[column] = largest;
  }
  sync_block();
  load_words<4>(staged + block.x * CHUNK, mine.words);
  load_words<4>(staged + block.x * CHUNK + 4, mine.words + 4);
  return mine;
}

// Scales go where cuBLASLt wants them. A TURNED matrix is the domain's transpose, so its GEMM sums over the domain's
// rows.
constexpr bool TURNED = true;

// For [1, 128]: one line for each block along K, with a scale for each of the matrix's rows. Padding gets zeros.
template <bool Turned = false, class B, class V>
DEVICE void store_line_scales(const B &block, int row, const V &scales, f32 *data, Index width, Index offset = 0) {
  if constexpr (Turned) {
    Vec<f32, CHUNK> inside;
    UNROLL
    for (int i = 0; i < CHUNK; i++)
      inside.words[i] = block.has_lane(i) ? as_bits(lane(scales, i)) : 0;
    if (row == 0 && block.y == 0 && block.has_row(0))
      block.store_line(data, block.row_block * padded(width) + offset, true, padded(block.columns), inside);
  } else {
    UNROLL
    for (int chunk = 0; chunk < B::CHUNKS; chunk++) {
      f32 *line = data + (offset + block.column_at(chunk)) / BLOCK * padded(block.rows);
      int place = block.x % THREADS_IN_LINE;
      bool inside = block.column_at(chunk) - place * CHUNK < block.columns;
      if (inside && place == 0 && block.has_row(row))
        line[block.row_at(row)].bits = as_bits(lane(scales, chunk * CHUNK));
      if (inside && block.row_at(row) == block.rows - 1 && block.rows + place < padded(block.rows))
        line[block.rows + place].bits = 0;
    }
  }
}

// For [128, 128]: the blocks in their own order, with each row of them padded to four.
template <bool Turned = false, class B, class V>
DEVICE void store_tile_scale(const B &block, int row, const V &scales, f32 *data, Index width, Index offset = 0) {
  Index down = block.row_block, across = (offset + block.left()) / BLOCK;
  Index pitch = ((Turned ? block.rows : width) + 4 * BLOCK - 1) / (4 * BLOCK) * 4;
  if (row == 0 && thread_index() == 0 && block.has_row(0) && block.has_lane(0))
    data[Turned ? across * pitch + down : down * pitch + across].bits = as_bits(lane(scales, 0));
}

} // namespace fp8c
