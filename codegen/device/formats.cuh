// The element types, and their conversions in plain integer code.
#pragma once

#ifdef __CUDACC__
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#else
#define DEVICE inline
#define UNROLL
#define NO_UNROLL
#endif

#undef INFINITY
#undef NAN
#define INFINITY as_float(0x7f800000)
#define NAN as_float(0x7fffffff)

namespace fp8c {

using Index = long long;

#ifdef __CUDACC__
DEVICE float as_float(unsigned bits) { return __uint_as_float(bits); }
DEVICE unsigned as_bits(float value) { return __float_as_uint(value); }
#else
DEVICE float as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
DEVICE unsigned as_bits(float value) { return __builtin_bit_cast(unsigned, value); }
#endif

template <class Bits, int Mantissa, int Bias, unsigned Largest, unsigned NotANumber, bool Infinities> struct Format {
  static constexpr int MANTISSA = Mantissa, BIAS = Bias;
  static constexpr unsigned LARGEST = Largest, NOT_A_NUMBER = NotANumber, SIGN = 1U << (8 * sizeof(Bits) - 1);
  static constexpr bool INFINITIES = Infinities;
  Bits bits;
};

template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> { using Type = unsigned char; };
template <> struct Unsigned<2> { using Type = unsigned short; };
template <> struct Unsigned<4> { using Type = unsigned; };

#define TYPE(id, name, in_the_ir, kind, bytes, mantissa, bias, largest, nan, inf, ...)                                 \
  using name = Format<Unsigned<bytes>::Type, mantissa, bias, largest, nan, inf>;
#include "types.def"

// For the kernels that learn a type only when they run.
enum TypeId {
#define TYPE(id, ...) TYPE_##id,
#include "types.def"
};

template <class T> DEVICE unsigned encode_in_software(float value, bool saturate) {
  constexpr int DROPPED = 23 - T::MANTISSA;
  unsigned magnitude = as_bits(value) & 0x7fffffff, code;
  if (magnitude > 0x7f800000)
    return T::NOT_A_NUMBER;
  if (magnitude < unsigned(128 - T::BIAS) << 23) {
    // Adding this leaves the subnormal's steps, rounded, in the low bits.
    float anchor = as_float(unsigned(128 - T::BIAS + DROPPED) << 23);
    code = as_bits(as_float(magnitude) + anchor) - as_bits(anchor);
  } else {
    unsigned to_nearest_even = (1U << (DROPPED - 1)) - 1 + (magnitude >> DROPPED & 1);
    code = (magnitude - (unsigned(127 - T::BIAS) << 23) + to_nearest_even) >> DROPPED;
  }
  if (code > T::LARGEST) {
    if (!saturate && !T::INFINITIES)
      return T::NOT_A_NUMBER;
    code = T::LARGEST + !saturate;
  }
  bool keeps_sign = code || T::NOT_A_NUMBER != T::SIGN;
  return as_bits(value) >> 31 && keeps_sign ? code | T::SIGN : code;
}

template <class T> DEVICE float decode(T, unsigned code) {
  unsigned magnitude = code & (T::SIGN - 1);
  if (code == T::NOT_A_NUMBER || magnitude > T::LARGEST + T::INFINITIES)
    return NAN;
  float rebias = as_float(unsigned(254 - T::BIAS) << 23);
  float value = magnitude > T::LARGEST ? INFINITY : as_float(magnitude << (23 - T::MANTISSA)) * rebias;
  return code & T::SIGN ? -value : value;
}
DEVICE float decode(f32, unsigned code) { return as_float(code); }
DEVICE float decode(bf16, unsigned code) { return as_float(code << 16); }
DEVICE float decode(i32, unsigned code) { return float(int(code)); }
DEVICE float decode(e8m0, unsigned code) {
  return code == e8m0::NOT_A_NUMBER ? NAN : as_float(code ? code << 23 : 1 << 22);
}

// The nearest power of two, as PyTorch rounds: ties go up, but the least value, an f32 subnormal, is its own.
DEVICE unsigned nearest_exponent(float value) {
  unsigned magnitude = as_bits(value) & 0x7fffffff, half = 1 << 22;
  return magnitude >= 0x7f800000 ? e8m0::NOT_A_NUMBER : magnitude == half ? 0 : (magnitude + half) >> 23;
}

// Towards zero, and no further than the type's ends. NaN gives 0.
DEVICE int truncated(float value) {
  return value >= 0x1p31F ? 0x7fffffff : value > -0x1p31F ? int(value) : value == value ? -0x7fffffff - 1 : 0;
}

// Two codes side by side, the first in the low bits. FP8 saturates. gpu.cuh overloads this with the hardware's casts.
template <class T> DEVICE unsigned encode_pair(T, float low, float high) {
  return encode_in_software<T>(low, sizeof(T) == 1) | encode_in_software<T>(high, sizeof(T) == 1) << 8 * sizeof(T);
}

} // namespace fp8c
