// What kernels record under --stats and --check-finite. Probes have no barrier, and change no value.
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

// A value that several threads hold is counted by the one that would store it.
template <class T, Span SPAN, class B> struct CastCounter {
  const B &block;
  float amax = 0, scale = INFINITY;
  unsigned saturated = 0, flushed = 0;

  DEVICE bool counts(int row, int i) const {
    return (SPAN & PER_ROW ? block.has_row(row) : block.y == 0 && block.row_block == 0) &&
           (SPAN & PER_COLUMN ? block.has_lane(i) : block.x == 0 && block.column_block == 0);
  }

  // Most chunks have nothing to count, which their least and largest magnitudes tell for half the work.
  template <class X, class S, class V> DEVICE void add(int row, const X &x, const S &scales, const V &scaled) {
    // Halfway past the largest value, and halfway to the smallest. Ties go to the even code.
    constexpr unsigned HALFWAY = ((T::LARGEST * 2 + 1) << (22 - T::MANTISSA)) + ((127 - T::BIAS) << 23);
    constexpr int LANES = SPAN & PER_COLUMN ? B::LANES : 1, AT_ONCE = SPAN & PER_COLUMN ? CHUNK : 1;
    float overflows = as_float(HALFWAY + (T::LARGEST % 2 == 0));
    float vanishes = as_float((127 - T::BIAS - T::MANTISSA) << 23);
    UNROLL
    for (int first = 0; first < LANES; first += AT_ONCE) {
      float least = INFINITY, most = 0;
      UNROLL
      for (int i = first; i < first + AT_ONCE; i++)
        if (counts(row, B::IS_RAGGED ? i : first)) {
          amax = larger(amax, fabsf(lane(x, i)));
          scale = lanes_of<S> > 1 || i == 0 ? smaller(scale, fabsf(lane(scales, i))) : scale;
          least = smaller(least, fabsf(lane(scaled, i)));
          most = larger(most, fabsf(lane(scaled, i)));
        }
      if (least > vanishes && most < overflows)
        continue;
      UNROLL
      for (int i = first; i < first + AT_ONCE; i++) {
        float magnitude = counts(row, B::IS_RAGGED ? i : first) ? fabsf(lane(scaled, i)) : 0;
        saturated += magnitude >= overflows;
        flushed += magnitude > 0 && magnitude <= vanishes;
      }
    }
  }

  DEVICE void finish(Reading *reading, Index elements) const {
    unsigned largest = warp_max(as_bits(amax)), inverse = warp_max(as_bits(fabsf(1 / scale)));
    unsigned all_saturated = warp_sum(saturated), all_flushed = warp_sum(flushed);
    if (thread_index() % WARP)
      return;
    raise_to(&reading->amax, largest);
    raise_to(&reading->inverse_scale, inverse);
    if (all_saturated)
      atomic_add(&reading->saturated, all_saturated);
    if (all_flushed)
      atomic_add(&reading->flushed, all_flushed);
    if (thread_index() == 0 && block_index() == 0)
      atomic_add(&reading->elements, elements);
  }
};

template <class T, Span SPAN, class B> DEVICE auto cast_counter(const B &block) {
  return CastCounter<T, SPAN, B>{block};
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

// For the values that no kernel computes, such as inputs and the results of GEMMs.
template <bool INFINITIES, int THREADS, class T>
DEVICE void scan(const T *values, Reading *reading, Index count, Index columns, Index pitch) {
  await_earlier_kernels();
  for (Index i = Index(block_index()) * THREADS + thread_index(); i < count; i += Index(block_count()) * THREADS)
    note_non_finite<INFINITIES>(reading, value_of(values[pitch == columns ? i : i / columns * pitch + i % columns]), i);
}

} // namespace fp8c
