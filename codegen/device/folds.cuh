// Reductions. One that reaches past a block ends in an integer atomic (an amax) or in partials that a second kernel
// folds in a fixed order. Either way the bits are the same on every run.
#pragma once

#include "block.cuh"

namespace fp8c {

// A thread's lanes, as one value. Masks apply after the arithmetic: sigmoid(0) is not 0.
template <class Fold, class B, class V> DEVICE float fold_lanes(const B &block, const V &values) {
  float partial[B::CHUNKS];
  UNROLL
  for (int i = 0; i < B::LANES; i++) {
    float value = lane(values, i);
    if constexpr (B::IS_RAGGED)
      value = block.has_lane(i) ? value : Fold::identity();
    partial[i / CHUNK] = i % CHUNK ? Fold::combine(partial[i / CHUNK], value) : value;
  }
  float total = Fold::identity();
  UNROLL
  for (int chunk = 0; chunk < B::CHUNKS; chunk++)
    total = block.has_lane(chunk * CHUNK) ? Fold::combine(total, partial[chunk]) : total;
  return total;
}

// Every thread gets the fold over its group of GROUP neighbours.
template <class Fold, int GROUP, class B> DEVICE float fold_threads(B &block, float value) {
  if constexpr (same_type<Fold, AMAX> && GROUP >= WARP) {
    value = as_float(warp_max(as_bits(value)));
  } else {
    UNROLL
    for (int distance = (GROUP < WARP ? GROUP : WARP) / 2; distance; distance /= 2)
      value = Fold::combine(value, shuffle_xor(value, distance));
  }
  if constexpr (GROUP > WARP) {
    // Folds alternate between two sets of slots, so one barrier each is enough.
    float *slots = (float *)block.shared() + block.folds_done++ % 2 * WARP;
    unsigned thread = block.rank(), first = GROUP == B::THREADS ? 0 : thread / GROUP * (GROUP / WARP);
    if (thread % WARP == 0)
      slots[thread / WARP] = value;
    block.sync();
    value = slots[first];
    UNROLL
    for (int warp = 1; warp < GROUP / WARP; warp++)
      value = Fold::combine(value, slots[first + warp]);
  }
  return value;
}

// Only for Rows, where a block has the whole row.
template <class Fold, class B, class V> DEVICE Vec<f32, 1> fold_row(B &block, const V &values) {
  return {{as_bits(fold_threads<Fold, B::ACROSS>(block, fold_lanes<Fold>(block, values)))}};
}

// Each lane gets the fold over its GROUP neighbouring columns. Shuffles do that if the group's threads fill an aligned
// part of a warp. Any other group needs Rows, and room to stage a number for each chunk.
template <class Fold, int GROUP, class B, class V> DEVICE auto fold_groups(B &block, const V &values) {
  constexpr int CHUNKS_EACH = GROUP / CHUNK;
  float totals[B::CHUNKS];
  UNROLL
  for (int i = 0; i < B::LANES; i++)
    totals[i / CHUNK] = Fold::combine(i % CHUNK ? totals[i / CHUNK] : Fold::identity(), lane(values, i));
  if constexpr (WARP % CHUNKS_EACH == 0 && B::ACROSS % CHUNKS_EACH == 0) {
    UNROLL
    for (int chunk = 0; chunk < B::CHUNKS; chunk++)
      totals[chunk] = fold_threads<Fold, CHUNKS_EACH>(block, totals[chunk]);
  } else {
    static_assert(B::STAGING_BYTES >= B::THREADS * B::CHUNKS * sizeof(float));
    float *staged = (float *)block.staging() + block.y * B::ACROSS * B::CHUNKS;
    block.sync();
    UNROLL
    for (int chunk = 0; chunk < B::CHUNKS; chunk++)
      staged[chunk * B::ACROSS + block.x] = totals[chunk];
    block.sync();
    UNROLL
    for (int chunk = 0; chunk < B::CHUNKS; chunk++) {
      int first = block.has_lane(chunk * CHUNK) ? (chunk * B::ACROSS + block.x) / CHUNKS_EACH * CHUNKS_EACH : 0;
      totals[chunk] = staged[first];
      UNROLL
      for (int i = 1; i < CHUNKS_EACH; i++)
        totals[chunk] = Fold::combine(totals[chunk], staged[first + i]);
    }
  }
  Vec<f32, B::LANES> result;
  UNROLL
  for (int i = 0; i < B::LANES; i++)
    result.words[i] = as_bits(totals[i / CHUNK]);
  return result;
}

// Where a block's share of a fold goes. `part` numbers the blocks that share element `index`.

struct Partials {
  f32 *partials;
  Index count;
  DEVICE void put(Index index, unsigned part, float value) const {
    partials[part * count + index].bits = as_bits(value);
  }
};

// Starts at zero: the call's first launch clears it.
struct RunningMax {
  f32 *running;
  DEVICE void put(Index index, unsigned, float value) const { atomic_max(&running[index].bits, as_bits(value)); }
};

// Also keeps a copy in the result's own type. Whoever raises the maximum writes the copy, then looks again in case a
// larger one was written first; so the last write is the largest, and no block need know that it is last.
template <class T> struct PublishedMax {
  f32 *running;
  T *result;
  DEVICE void put(Index index, unsigned part, float value) const {
    unsigned mine = as_bits(value), before = atomic_max(&running[index].bits, mine);
    if (mine <= before && part != 0)
      return;
    unsigned latest = mine > before ? mine : before;
    do {
      mine = latest;
      fence();
      *(volatile decltype(result->bits) *)&result[index].bits = to<T>(as_float(mine)).code(0);
      fence();
      latest = *(volatile unsigned *)&running[index].bits;
    } while (latest != mine);
  }
};

template <class Fold, class B> struct Total {
  B &block;
  float value = Fold::identity();

  template <class V> DEVICE void add(int row, const V &values) {
    float line = fold_lanes<Fold>(block, values);
    value = block.has_row(row) ? Fold::combine(value, line) : value;
  }

  template <class Sink> DEVICE void finish(Sink sink) {
    float total = fold_threads<Fold, B::THREADS>(block, value);
    if (block.rank() == 0)
      sink.put(0, block.number(), total);
  }
};

template <class Fold, class B> struct RowTotals {
  static_assert(B::ACROSS <= WARP);
  B &block;
  float values[B::ROWS] = {};

  template <class V> DEVICE void add(int row, const V &line) { values[row] = fold_lanes<Fold>(block, line); }

  // The threads of a row of the grid take one result each.
  template <class Sink> DEVICE void finish(Sink sink) {
    float mine = 0;
    UNROLL
    for (int row = 0; row < B::ROWS; row++) {
      float total = fold_threads<Fold, B::ACROSS>(block, values[row]);
      mine = block.x == row % B::ACROSS ? total : mine;
      int my_row = row / B::ACROSS * B::ACROSS + block.x;
      bool all_taken = (row + 1) % B::ACROSS == 0 || row + 1 == B::ROWS;
      if (all_taken && my_row < B::ROWS && block.has_row(my_row))
        sink.put(block.row_at(my_row), block.column_block, mine);
    }
  }
};

template <class Fold, class B> struct ColumnTotals {
  static constexpr int SPAN = B::ACROSS * CHUNK;
  static_assert(B::STAGING_BYTES >= B::DOWN * SPAN * sizeof(float));
  B &block;
  float values[B::LANES];

  DEVICE ColumnTotals(B &block) : block(block) {
    UNROLL
    for (int i = 0; i < B::LANES; i++)
      values[i] = Fold::identity();
  }

  template <class V> DEVICE void add(int row, const V &line) {
    UNROLL
    for (int i = 0; i < B::LANES; i++)
      values[i] = block.has_row(row) ? Fold::combine(values[i], lane(line, i)) : values[i];
  }

  template <class Sink> DEVICE void finish(Sink sink, Index offset = 0) {
    float *staged = (float *)block.staging();
    UNROLL
    for (int chunk = 0; chunk < B::CHUNKS; chunk++) {
      block.sync();
      UNROLL
      for (int i = 0; i < CHUNK; i++)
        staged[block.rank() * CHUNK + i] = values[chunk * CHUNK + i];
      block.sync();
      NO_UNROLL
      for (int i = block.rank(); i < SPAN; i += B::THREADS) {
        float total = staged[i];
        UNROLL
        for (int y = 1; y < B::DOWN; y++)
          total = Fold::combine(total, staged[y * SPAN + i]);
        Index column = block.left() + chunk * SPAN + i;
        if (column < block.columns)
          sink.put(offset + column, block.row_block, total);
      }
    }
  }
};

template <class Fold, class B> DEVICE auto total(B &block) { return Total<Fold, B>{block}; }
template <class Fold, class B> DEVICE auto row_totals(B &block) { return RowTotals<Fold, B>{block}; }
template <class Fold, class B> DEVICE auto column_totals(B &block) { return ColumnTotals<Fold, B>(block); }

// The second kernel: partials[parts][count] to result[count], with ACROSS results a block. This is block `number`.
template <class Fold, int ACROSS, int THREADS, class T>
DEVICE void fold_partials(T *result, const f32 *partials, Index count, Index parts, unsigned number = block_index()) {
  await_earlier_kernels();
  float *staged = (float *)shared_memory<THREADS * sizeof(float)>();
  Index index = Index(number) * ACROSS + thread_index() % ACROSS;
  float value = Fold::identity();
  for (Index part = thread_index() / ACROSS; part < parts && index < count; part += THREADS / ACROSS)
    value = Fold::combine(value, as_float(partials[part * count + index].bits));
  for (int half = THREADS / 2; half >= ACROSS; half /= 2) {
    if (thread_index() >= half && thread_index() < 2 * half)
      staged[thread_index()] = value;
    sync_block();
    if (thread_index() < half)
      value = Fold::combine(value, staged[thread_index() + half]);
  }
  if (thread_index() < ACROSS && index < count)
    result[index].bits = to<T>(value).code(0);
}

} // namespace fp8c
