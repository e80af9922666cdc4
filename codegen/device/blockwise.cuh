// Amaxes and scales for blocks of 128. The kernel's tiles line up with them, so no amax reaches past a thread block.
#pragma once

#include "folds.cuh"
#include "scale_format.h"

namespace fp8c {

#define LAYOUT(id, rows, depth, order, padding, cublas)                                                                \
  constexpr ScaleLayout LAYOUT_##id = {rows, depth, order, padding};
#define PAIR(...)
#include "scale_formats.def"

constexpr int BLOCK = LAYOUT_1X128.depth, THREADS_PER_SCALE = BLOCK / CHUNK;

// Pairs of bf16 need no unpacking, so these two keep them packed.
template <class V> DEVICE auto magnitudes_of(const V &values) {
  if constexpr (same_type<V, Vec<bf16, lanes_of<V>>> && lanes_of<V> >= CHUNK) {
    V result;
    UNROLL
    for (int i = 0; i < V::WORDS; i++)
      result.words[i] = values.words[i] & 0x7fff7fff;
    return result;
  } else {
    return packed<f32, CHUNK>(abs(values));
  }
}

template <class V> DEVICE V larger_of(const V &a, const V &b) {
  if constexpr (same_type<V, Vec<bf16, CHUNK>>) {
    V result;
    UNROLL
    for (int i = 0; i < V::WORDS; i++)
      result.words[i] = larger_magnitudes(a.words[i], b.words[i]);
    return result;
  } else {
    return packed<f32, CHUNK>(maximum(a, b));
  }
}

// Each of a thread's chunks lies in a block of its own.
template <class B, class V> DEVICE auto amax_along_row(B &block, const V &values) {
  static_assert(B::ACROSS % THREADS_PER_SCALE == 0);
  auto magnitudes = abs(values);
  Vec<f32, B::CHUNKS == 1 ? 1 : B::LANES> amaxes;
  UNROLL
  for (int first = 0; first < B::LANES; first += CHUNK) {
    float amax = 0;
    if constexpr (same_type<V, Vec<bf16, B::LANES>> && !B::IS_RAGGED) {
      V sizes = magnitudes_of(values);
      const unsigned *pairs = sizes.words + first / 2;
      Vec<bf16, 2> two{
          {larger_magnitudes(larger_magnitudes(pairs[0], pairs[1]), larger_magnitudes(pairs[2], pairs[3]))}};
      amax = AMAX::combine(lane(two, 0), lane(two, 1));
    } else {
      UNROLL
      for (int i = first; i < first + CHUNK; i++)
        amax = AMAX::combine(amax, block.has_lane(i) ? lane(magnitudes, i) : 0);
    }
    amax = fold_threads<AMAX, THREADS_PER_SCALE>(block, block.has_lane(first) ? amax : 0);
    UNROLL
    for (int i = first; i < first + CHUNK && i < lanes_of<decltype(amaxes)>; i++)
      amaxes.words[i] = as_bits(amax);
  }
  return amaxes;
}

// The next two amaxes need all of a thread's rows before any can be cast, so an early loop makes and keeps those.
template <class T, int N, int ROWS> struct Kept : PerRow<Vec<T, N>, ROWS> {
  template <class V> DEVICE void set(int row, const V &values) { this->rows[row] = packed<T, N>(values); }
};

template <class T, int N = CHUNK, class B> DEVICE auto kept(const B &) { return Kept<T, N, B::ROWS>{}; }

template <class B, class Rows> DEVICE Vec<f32, 1> amax_of_tile(B &block, Rows row_of) {
  static_assert(B::WIDTH == BLOCK && B::HEIGHT == BLOCK);
  auto amax = total<AMAX>(block);
  EACH_ROW (row)
    amax.add(row, abs(row_of(row)));
  return {{as_bits(fold_threads<AMAX, B::THREADS>(block, amax.value))}};
}

template <class B, class Rows> DEVICE Vec<f32, CHUNK> amax_down_columns(B &block, Rows row_of) {
  static_assert(B::WIDTH == BLOCK && B::HEIGHT == BLOCK && B::ACROSS * 2 == WARP);
  using Line = decltype(magnitudes_of(row_of(0)));
  Line amax, neighbours;
  EACH_ROW (row)
    amax = block.has_row(row) ? larger_of(amax, magnitudes_of(row_of(row))) : amax;
  UNROLL
  for (int i = 0; i < Line::WORDS; i++)
    neighbours.words[i] = as_bits(shuffle_xor(as_float(amax.words[i]), B::ACROSS));
  Vec<f32, CHUNK> mine = packed<f32, CHUNK>(larger_of(amax, neighbours));
  float *staged = (float *)block.staging();
  block.sync();
  if (block.y % 2 == 0) {
    store_words<4>(staged + block.y / 2 * BLOCK + block.x * CHUNK, mine.words);
    store_words<4>(staged + block.y / 2 * BLOCK + block.x * CHUNK + 4, mine.words + 4);
  }
  block.sync();
  if (int column = block.rank(); column < BLOCK) {
    float largest = staged[column];
    UNROLL
    for (int warp = 1; warp < B::THREADS / WARP; warp++)
      largest = AMAX::combine(largest, staged[warp * BLOCK + column]);
    staged[column] = largest;
  }
  block.sync();
  load_words<4>(staged + block.x * CHUNK, mine.words);
  load_words<4>(staged + block.x * CHUNK + 4, mine.words + 4);
  return mine;
}

// Scales go where cuBLASLt wants them. With TRANSPOSED, the matrix is the domain's transpose, so its GEMM sums over the
// domain's rows.
constexpr bool TRANSPOSED = true;

// For [1, 128]: one line for each block along K, with room for a scale for `rows` of the matrix. Padding gets zeros.
template <bool IsTransposed = false, class B, class V>
DEVICE void store_1x128_scales(const B &block, int row, const V &scales, f32 *data, Index rows, Index offset = 0) {
  static_assert(LAYOUT_1X128.order == BY_DEPTH && LAYOUT_1X128.padding == PADDING);
  if constexpr (IsTransposed) {
    Vec<f32, CHUNK> inside;
    UNROLL
    for (int i = 0; i < CHUNK; i++)
      inside.words[i] = block.has_lane(i) ? as_bits(lane(scales, i)) : 0;
    if (row == 0 && block.y == 0 && block.has_row(0))
      block.store_line(data, block.row_block * padded(rows) + offset, true, padded(block.columns), inside);
  } else {
    UNROLL
    for (int chunk = 0; chunk < B::CHUNKS; chunk++) {
      f32 *line = data + (offset + block.column_at(chunk)) / BLOCK * padded(rows);
      int place = block.x % THREADS_PER_SCALE;
      bool inside = block.column_at(chunk) - place * CHUNK < block.columns;
      if (inside && place == 0 && block.has_row(row))
        line[block.row_at(row)].bits = as_bits(lane(scales, chunk * CHUNK));
      if (inside && row == 0 && block.row_at(0) == 0 && block.rows + place < padded(block.rows))
        line[block.rows + place].bits = 0;
    }
  }
}

// For [128, 128]: the blocks in their own order, with room in each row of them for `depth` elements, padded to four
// blocks.
template <bool IsTransposed = false, class B, class V>
DEVICE void store_128x128_scale(const B &block, int row, const V &scales, f32 *data, Index depth, Index offset = 0) {
  static_assert(LAYOUT_128X128.order == BY_ROWS);
  constexpr int GROUP = LAYOUT_128X128.padding;
  Index down = block.row_block, across = (offset + block.left()) / BLOCK;
  Index pitch = (depth + GROUP * BLOCK - 1) / (GROUP * BLOCK) * GROUP;
  if (row == 0 && block.rank() == 0 && block.has_row(0) && block.has_lane(0))
    data[IsTransposed ? across * pitch + down : down * pitch + across].bits = as_bits(lane(scales, 0));
}

} // namespace fp8c
