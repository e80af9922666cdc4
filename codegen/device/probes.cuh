// What kernels record under --stats and --check-finite. Probes change no value.
#pragma once

#include "block.cuh"

namespace fp8c {

using Count = unsigned long long;

// The C interface's fp8c_reading.
struct Reading {
  Count elements, saturated, flushed;
  unsigned amax, inverse_scale;
  Count first_nan, first_infinity;
};

// The axes along which a value varies. The compiler's Span has the same numbers.
enum Span { SCALAR, PER_ROW, PER_COLUMN, FULL };

// Looking first spares nearly all the atomics, which would queue at one address.
template <class T> DEVICE void raise_to(T *largest, T value) {
  if (value > *(volatile T *)largest)
    atomic_max(largest, value);
}

struct Tally {
  unsigned amax, inverse_scale, saturated, flushed;

  DEVICE Tally over_warp() const {
    return {warp_max(amax), warp_max(inverse_scale), warp_sum(saturated), warp_sum(flushed)};
  }
};

// Counts the kernel's cast number NUMBER. A value that several threads hold is counted by the one that would store it.
template <class T, Span SPAN, int NUMBER, class B> struct CastCounter {
  static constexpr int WARPS = B::THREADS / WARP;
  const B &block;
  float amax = 0, scale = INFINITY;
  unsigned saturated = 0, flushed = 0;

  DEVICE bool counts(int row, int i) const {
    return (SPAN & PER_ROW ? block.has_row(row) : block.y == 0 && block.row_block == 0) &&
           (SPAN & PER_COLUMN ? block.has_lane(i) : block.x == 0 && block.column_block == 0);
  }

  // Of four codes, one that is zero borrows into its top bit, and one that is the largest or beyond carries into it.
  static DEVICE unsigned extremes(unsigned codes) {
    constexpr unsigned EACH = 0x01010101;
    unsigned magnitudes = codes & 0x7f * EACH;
    return ((magnitudes - EACH) | (magnitudes + (0x80 - T::LARGEST) * EACH)) & 0x80 * EACH;
  }

  template <class X, class S, class V, int N>
  DEVICE void add(int row, const X &x, const S &scales, const V &scaled, const Vec<T, N> &codes) {
    // Halfway past the largest value, and halfway to the smallest. Ties go to the even code.
    constexpr unsigned HALFWAY = ((T::LARGEST * 2 + 1) << (22 - T::MANTISSA)) + ((127 - T::BIAS) << 23);
    constexpr int LANES = SPAN & PER_COLUMN ? B::LANES : 1, AT_ONCE = SPAN & PER_COLUMN ? CHUNK : 1;
    float overflows = as_float(HALFWAY + (T::LARGEST % 2 == 0));
    float vanishes = as_float((127 - T::BIAS - T::MANTISSA) << 23);
    UNROLL
    for (int first = 0; first < LANES; first += AT_ONCE) {
      float most = fabsf(lane(x, first)), least = fabsf(lane(scales, first));
      UNROLL
      for (int i = first + 1; i < first + AT_ONCE; i++)
        if (!B::IS_RAGGED || block.has_lane(i)) {
          most = larger(most, fabsf(lane(x, i)));
          least = lanes_of<S> > 1 ? smaller(least, fabsf(lane(scales, i))) : least;
        }
      amax = counts(row, first) ? larger(amax, most) : amax;
      scale = counts(row, first) ? smaller(scale, least) : scale;
      // Most chunks have nothing to count, which their codes tell for a fraction of the work.
      if constexpr (N > 1)
        if (!(extremes(codes.words[first / 4]) | extremes(codes.words[first / 4 + 1])))
          continue;
      UNROLL
      for (int i = first; i < first + AT_ONCE; i++) {
        float magnitude = counts(row, B::IS_RAGGED ? i : first) ? fabsf(lane(scaled, i)) : 0;
        saturated += magnitude >= overflows;
        flushed += magnitude > 0 && magnitude <= vanishes;
      }
    }
  }

  DEVICE Tally *tallies() const { return shared_array<Tally, WARPS, NUMBER>(); }

  DEVICE Tally of_warp() const {
    return Tally{as_bits(amax), as_bits(fabsf(1 / scale)), saturated, flushed}.over_warp();
  }

  DEVICE void share() const {
    if constexpr (WARPS > 1)
      if (Tally tally = of_warp(); block.rank() % WARP == 0)
        tallies()[block.rank() / WARP] = tally;
  }

  DEVICE Tally of_team() const {
    if constexpr (WARPS > 1)
      return (block.rank() % WARP < WARPS ? tallies()[block.rank() % WARP] : Tally{}).over_warp();
    else
      return of_warp();
  }

  // After a barrier. Each cast has a warp of its own here, so that their waits for memory overlap.
  DEVICE void finish(Reading *reading, Index elements) const {
    if (block.rank() / WARP != NUMBER % WARPS)
      return;
    Tally tally = of_team();
    if (block.rank() % WARP < 2)
      raise_to(block.rank() % 2 ? &reading->inverse_scale : &reading->amax,
               block.rank() % 2 ? tally.inverse_scale : tally.amax);
    if (block.rank() % WARP)
      return;
    if (tally.saturated)
      atomic_add(&reading->saturated, tally.saturated);
    if (tally.flushed)
      atomic_add(&reading->flushed, tally.flushed);
    if (block.number() == 0)
      atomic_add(&reading->elements, elements);
  }
};

template <class T, Span SPAN, int NUMBER, class B> DEVICE auto cast_counter(const B &block) {
  return CastCounter<T, SPAN, NUMBER, B>{block};
}

constexpr bool ONLY_NAN = false;

// An index is kept as its complement, so that a reading can start at zero.
template <bool INFINITIES> DEVICE void note_non_finite(Reading *reading, float value, Index index) {
  if (value != value || (INFINITIES && fabsf(value) == INFINITY))
    raise_to(value != value ? &reading->first_nan : &reading->first_infinity, ~Count(index));
}

// An infinity does not count where one of `operands` has one.
template <Span SPAN, bool INFINITIES = true, class B, class V, class... Operands>
DEVICE void watch(const B &block, int row, const V &values, Reading *reading, Index width, Index offset,
                  const Operands &...operands) {
  constexpr int LANES = SPAN & PER_COLUMN ? B::LANES : 1;
  int first_nan = LANES, first_infinity = LANES;
  UNROLL
  for (int i = LANES - 1; i >= 0; i--)
    if (!(SPAN & PER_COLUMN) || block.has_lane(i)) {
      first_nan = lane(values, i) != lane(values, i) ? i : first_nan;
      bool excused = (... || (fabsf(lane(operands, i)) == INFINITY));
      first_infinity = fabsf(lane(values, i)) == INFINITY && !excused ? i : first_infinity;
    }
  auto index_of = [&](int i) {
    return (SPAN & PER_ROW ? block.row_at(row) * width : 0) + offset +
           (SPAN & PER_COLUMN ? block.column_at(i / CHUNK) + i % CHUNK : 0);
  };
  bool inside = !(SPAN & PER_ROW) || block.has_row(row);
  if (inside && first_nan < LANES)
    note_non_finite<INFINITIES>(reading, NAN, index_of(first_nan));
  if (inside && first_infinity < LANES)
    note_non_finite<INFINITIES>(reading, INFINITY, index_of(first_infinity));
}

// For a value whose elements are not the domain's own. `index_of(r, c)` is negative where a lane holds none.
template <Span SPAN, bool INFINITIES = true, class B, class V, class IndexOf, class... Operands>
DEVICE void watch_mapped(const B &block, int row, const V &values, Reading *reading, IndexOf index_of, Index first,
                         const Operands &...operands) {
  UNROLL
  for (int i = 0; i < (SPAN & PER_COLUMN ? B::LANES : 1); i++) {
    float value = lane(values, i);
    bool inside = (!(SPAN & PER_ROW) || block.has_row(row)) && (!(SPAN & PER_COLUMN) || block.has_lane(i));
    bool excused = value == value && (... || (fabsf(lane(operands, i)) == INFINITY));
    if (!inside || excused || fabsf(value) < INFINITY)
      continue;
    Index index = index_of(block.row_at(row), block.column_at(i / CHUNK) + i % CHUNK);
    if (index >= 0)
      note_non_finite<INFINITIES>(reading, value, first + index);
  }
}

// For the values that no kernel computes, such as inputs and the results of GEMMs.
template <bool INFINITIES, int THREADS, class T>
DEVICE void scan(const T *values, Reading *reading, Index count, Index columns, Index pitch) {
  await_earlier_kernels();
  for (Index i = Index(block_index()) * THREADS + thread_index(); i < count; i += Index(block_count()) * THREADS)
    note_non_finite<INFINITIES>(reading, value_of(values[pitch == columns ? i : i / columns * pitch + i % columns]), i);
}

} // namespace fp8c
