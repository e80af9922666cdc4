// A thread's share of a tensor, and the elementwise ops on it. Arithmetic is always in f32; `to` is the only rounding.
#pragma once

#ifdef __CUDACC__
#include "gpu.cuh"
#else
#include "host.cuh"
#endif

namespace fp8c {

// N packed elements. One element stands for any number of equal ones.
template <class T, int N> struct Vec {
  static constexpr int BITS = 8 * sizeof(T), PER_WORD = 4 / sizeof(T), WORDS = (N + PER_WORD - 1) / PER_WORD;
  unsigned words[WORDS] = {};

  DEVICE unsigned code(int i) const {
    i = N == 1 ? 0 : i;
    return words[i / PER_WORD] >> (i % PER_WORD * BITS) & (~0U >> (32 - BITS));
  }
  // Into a place that is still zero.
  DEVICE void put(int i, unsigned code) { words[i / PER_WORD] |= code << (i % PER_WORD * BITS); }
};

template <class V> constexpr int lanes_of = 1;
template <class T, int N> constexpr int lanes_of<Vec<T, N>> = N;

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

DEVICE float lane(float literal, int) { return literal; }
template <class T, int N> DEVICE float lane(const Vec<T, N> &values, int i) { return decode(T{}, values.code(i)); }

template <int N> DEVICE float lane(const Vec<f32, N> &values, int i) { return as_float(values.words[N == 1 ? 0 : i]); }

template <float (*meaning)(float, float, float), class A, class B = float, class C = float>
DEVICE auto map(const A &a, const B &b = 0.0F, const C &c = 0.0F) {
  constexpr int N = lanes_of<A> != 1 ? lanes_of<A> : lanes_of<B> != 1 ? lanes_of<B> : lanes_of<C>;
  Vec<f32, N> result;
  UNROLL
  for (int i = 0; i < N; i++)
    result.words[i] = as_bits(meaning(lane(a, i), lane(b, i), lane(c, i)));
  return result;
}

DEVICE float clear_mantissa(float a) { return as_float(as_bits(a) & 0xff800000); }

#define MAP(id, name, symbol, flags, parameters, meaning)                                                              \
  DEVICE float meaning_of_##id(float a, float b, float c) { return (void)b, (void)c, (meaning); }                      \
  template <class... V> DEVICE auto name(const V &...operands) { return map<meaning_of_##id>(operands...); }
#define FOLD(id, name, start, combiner)                                                                                \
  struct id {                                                                                                          \
    static DEVICE float identity() { return start; }                                                                   \
    static DEVICE float combine(float a, float b) { return meaning_of_##combiner(a, b, 0); }                           \
  };
#define OTHER(...)
#include "ops.def"

// Its values are never negative, so they order as their bits do, with NaN on top.
struct AMAX : MAX {
  static DEVICE float identity() { return 0; }
};

#define INFIX(symbol, name)                                                                                            \
  template <class T, int N, class B> DEVICE auto operator symbol(const Vec<T, N> &a, const B &b) {                     \
    return name(a, b);                                                                                                 \
  }                                                                                                                    \
  template <class T, int N> DEVICE auto operator symbol(float a, const Vec<T, N> &b) { return name(a, b); }
INFIX(+, add)
INFIX(-, sub)
INFIX(*, mul)
INFIX(/, div)
INFIX(<, lt)
INFIX(<=, le)
INFIX(>, gt)
INFIX(>=, ge)
INFIX(==, eq)
INFIX(!=, ne)
#undef INFIX
template <class T, int N> DEVICE auto operator-(const Vec<T, N> &a) { return neg(a); }

constexpr bool UNSATURATED = false;

template <class T, bool SATURATE = true, class V> DEVICE auto to(const V &values) {
  constexpr int N = lanes_of<V>;
  if constexpr (same_type<V, Vec<f32, N>> && same_type<T, f32>)
    return values;
  Vec<T, N> result;
  UNROLL
  for (int i = 0; i < N; i++) {
    if constexpr (same_type<T, i32>)
      result.put(i, truncated(lane(values, i)));
    else if constexpr (same_type<T, e8m0>)
      result.put(i, nearest_exponent(lane(values, i)));
    else if constexpr (sizeof(T) == 4)
      result.put(i, as_bits(lane(values, i)));
    else if constexpr (same_type<T, boolean>)
      result.put(i, lane(values, i) != 0);
    else if constexpr (!SATURATE)
      result.put(i, encode_in_software<T>(lane(values, i), false));
    else if (i % 2 == 0)
      result.put(i, encode_pair(T{}, lane(values, i), N == 1 ? 0 : lane(values, i + 1)));
  }
  return result;
}

// Single elements, for the indexed path.
template <class T> DEVICE float value_of(T element) { return decode(T{}, element.bits); }
template <class T> DEVICE T element_of(float value) { return {decltype(T::bits)(to<T>(value).code(0))}; }

// Exactly N elements of type T, from values that T holds.
template <class T, int N, class V> DEVICE Vec<T, N> packed(const V &values) {
  if constexpr (same_type<V, Vec<T, N>>) {
    return values;
  } else if constexpr (same_type<V, Vec<T, 1>>) {
    Vec<T, N> spread;
    UNROLL
    for (int i = 0; i < N; i++)
      spread.put(i, values.code(0));
    return spread;
  } else {
    return packed<T, N>(to<T>(values));
  }
}

} // namespace fp8c
