// Cheaper ways to the very same bits. codegen/emit/shortcuts.c checks that each applies.
#pragma once

#include "values.cuh"

namespace fp8c {

// to<bf16>(a * b). The product is exact in f32, so one instruction can round two of them.
template <class A, class B> DEVICE auto bf16_product(const A &a, const B &b) {
  if constexpr (same_type<A, B> && same_type<A, Vec<bf16, lanes_of<A>>>) {
    A result;
    UNROLL
    for (int i = 0; i < A::WORDS; i++)
      result.words[i] = multiply_pairs(a.words[i], b.words[i]);
    return result;
  } else {
    return to<bf16>(mul(a, b));
  }
}

// Subtracting the bits subtracts the exponents, and borrows one just when the quotient of the mantissas is below 1.
DEVICE float meaning_of_pow2_quotient(float a, float b, float) {
  return b < INFINITY ? clear_mantissa(as_float(as_bits(a) - as_bits(b) + as_bits(1.0F))) : larger(-b, 0.0F);
}

// floor_pow2(a / b), for positive a and b whose quotient is a normal number unless b is infinite or NaN.
template <class B> DEVICE auto pow2_quotient(float a, const B &b) { return map<meaning_of_pow2_quotient>(a, b); }

DEVICE float meaning_of_pow2_inverse(float a, float, float) {
  return a > 0 ? as_float(2 * as_bits(1.0F) - as_bits(a)) : a + INFINITY;
}

// 1 / a, for a result of pow2_quotient.
template <class A> DEVICE auto pow2_inverse(const A &a) { return map<meaning_of_pow2_inverse>(a); }

} // namespace fp8c
