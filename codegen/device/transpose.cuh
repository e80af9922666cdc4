// Transposed stores. Each thread turns its own rows in registers; shared memory then joins the threads' short columns
// into lines, so that the stores are as wide as the loads were.
#pragma once

#include "block.cuh"

namespace fp8c {

template <class T, class B> struct Transposed {
  static constexpr int UNIT = 16, PER_UNIT = UNIT / sizeof(T);
  static constexpr int LINE_BYTES = B::HEIGHT * sizeof(T), UNITS = LINE_BYTES / UNIT;
  static_assert(B::CHUNKS == 1 && B::ROWS % 4 == 0 && B::HEIGHT % PADDING == 0);
  static_assert(B::STAGING_BYTES >= B::WIDTH * LINE_BYTES);
  using Column = Vec<T, B::ROWS>;

  B &block;
  Vec<T, CHUNK> rows[B::ROWS] = {};

  template <class V> DEVICE void add(int row, const V &values) {
    Vec<T, CHUNK> line = packed<T, CHUNK>(values);
    UNROLL
    for (int word = 0; word < line.WORDS; word++)
      rows[row].words[word] = block.has_row(row) ? line.words[word] : 0;
  }

  DEVICE Column column(int index) const {
    Column column;
    if constexpr (sizeof(T) == 1) {
      unsigned interleave = index % 4 < 2 ? 0x5140 : 0x7362, half = index % 2 ? 0x7632 : 0x5410;
      UNROLL
      for (int row = 0; row < B::ROWS; row += 4)
        column.words[row / 4] =
            permute(permute(rows[row].words[index / 4], rows[row + 1].words[index / 4], interleave),
                    permute(rows[row + 2].words[index / 4], rows[row + 3].words[index / 4], interleave), half);
    } else {
      UNROLL
      for (int row = 0; row < B::ROWS; row++)
        column.put(row, rows[row].code(index));
    }
    return column;
  }

  // Neighbouring threads write the same place in different lines; the swizzle spreads those over the banks.
  DEVICE unsigned char *staged(unsigned line, unsigned byte) const {
    return block.staging() + line * LINE_BYTES + (byte ^ line / CHUNK % UNITS * UNIT);
  }

  DEVICE void finish(T *data, Index pitch, Index first_line = 0) { finish_padded(data, pitch, pitch, first_line); }

  // The result's rows are `pitch` apart. They get zeros from the domain's last row up to `end`.
  DEVICE void finish_padded(T *data, Index pitch, Index end, Index first_line = 0) {
    block.sync();
    UNROLL
    for (int i = 0; i < CHUNK; i++)
      store_words<Column::WORDS>(staged(block.x * CHUNK + i, block.y * B::ROWS * sizeof(T)), column(i).words);
    block.sync();
    UNROLL
    for (int step = 0; step < B::WIDTH * UNITS / B::THREADS; step++) {
      unsigned unit = step * B::THREADS + block.rank(), line = unit / UNITS;
      const unsigned char *source = staged(line, unit % UNITS * UNIT);
      Index first = block.top + unit % UNITS * PER_UNIT, at = (first_line + block.left() + line) * pitch + first;
      if (block.left() + line >= block.columns || first >= end)
        continue;
      if (pitch % PER_UNIT == 0) {
        unsigned words[UNIT / 4];
        load_words<UNIT / 4>(source, words);
        store_global_words<UNIT / 4, B::STORES>(data + at, words);
      } else {
        copy_unaligned(data + at, (const T *)source, end - first < PER_UNIT ? int(end - first) : PER_UNIT);
      }
    }
  }

  static DEVICE void copy_unaligned(T *to, const T *from, int count) {
    NO_UNROLL
    for (int i = 0; i < count; i++)
      to[i] = from[i];
  }
};

template <class T, class B> DEVICE auto transposed(B &block) { return Transposed<T, B>{block}; }

} // namespace fp8c
