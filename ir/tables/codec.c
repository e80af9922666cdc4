// Written with real arithmetic, unlike the kernels' bit tricks, so that each checks the other.
#include "ir/tables/codec.h"

#include <float.h>
#include <math.h>
#include <string.h>

float dtype_largest(DType dtype) { return dtype_decode(dtype, dtypes[dtype].largest_code); }

static int at_least(int value, int least) { return value > least ? value : least; }

static uint32_t sign_bit(const DTypeInfo *info) { return 1U << (8 * info->bytes - 1); }

// These two stand in for ldexp and ilogbf, which would take most of the time of quantising a checkpoint.
static double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(exponent + DBL_MAX_EXP - 1) << (DBL_MANT_DIG - 1);
  double power;
  memcpy(&power, &bits, sizeof power);
  return power;
}

static int stored_exponent(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (int)(bits << 1 >> FLT_MANT_DIG) - (FLT_MAX_EXP - 1);
}

// The power of two nearest to the magnitude, and the larger one at a tie.
static uint32_t encode_exponent(const DTypeInfo *info, float value) {
  if (!isfinite(value))
    return info->nan_code;
  int exponent = stored_exponent(value);
  double tie = power_of_two(exponent) * 1.5;
  // PyTorch rounds up from just above the least value.
  bool goes_up = exponent == -info->bias ? fabsf(value) > power_of_two(exponent) : fabsf(value) >= tie;
  return (uint32_t)(exponent + info->bias) + goes_up;
}

uint32_t dtype_encode(DType dtype, float value, bool saturate) {
  const DTypeInfo *info = &dtypes[dtype];
  if (dtype == DTYPE_BOOL)
    return value != 0;
  if (dtype == DTYPE_I32) // Towards zero, and no further than the type's ends.
    return isnan(value) ? 0 : (uint32_t)(int32_t)fmin(fmax(value, INT32_MIN), INT32_MAX);
  if (info->kind == KIND_EXPONENT)
    return encode_exponent(info, value);
  if (isnan(value))
    return info->nan_code;
  uint32_t code = info->largest_code + 1;
  if (isfinite(value)) {
    int exponent = at_least(stored_exponent(value), 1 - info->bias);
    double steps = rint(fabsf(value) * power_of_two(info->mantissa_bits - exponent));
    code = ((uint32_t)(exponent + info->bias - 1) << info->mantissa_bits) + (uint32_t)steps;
  }
  if (code > info->largest_code) {
    if (saturate && dtype_is_fp8(dtype))
      code = info->largest_code;
    else if (info->has_infinity)
      code = info->largest_code + 1;
    else
      return info->nan_code;
  }
  bool lacks_negative_zero = info->nan_code == sign_bit(info);
  return signbit(value) && (code || !lacks_negative_zero) ? code | sign_bit(info) : code;
}

float dtype_decode(DType dtype, uint32_t code) {
  const DTypeInfo *info = &dtypes[dtype];
  if (dtype == DTYPE_BOOL)
    return (float)(code != 0);
  if (dtype == DTYPE_I32)
    return (float)(int32_t)code;
  if (info->kind == KIND_EXPONENT)
    return code == info->nan_code ? NAN : (float)power_of_two((int)code - info->bias);
  uint32_t magnitude = code & (sign_bit(info) - 1);
  float sign = code & sign_bit(info) ? -1.0F : 1.0F;
  if (code == info->nan_code || magnitude > info->largest_code + info->has_infinity)
    return NAN;
  if (magnitude > info->largest_code)
    return sign * INFINITY;
  int exponent = at_least((int)(magnitude >> info->mantissa_bits), 1);
  uint32_t steps = magnitude - ((uint32_t)(exponent - 1) << info->mantissa_bits);
  return sign * (float)(steps * power_of_two(exponent - info->bias - info->mantissa_bits));
}

float dtype_round(DType dtype, float value, bool saturate) {
  return dtype == DTYPE_F32 ? value : dtype_decode(dtype, dtype_encode(dtype, value, saturate));
}

void dtype_unpack(DType dtype, const void *bytes, float *values, int64_t count) {
  int size = dtypes[dtype].bytes;
  for (int64_t i = 0; i < count; i++) {
    uint32_t code = 0;
    memcpy(&code, (const char *)bytes + i * size, (size_t)size);
    values[i] = dtype_decode(dtype, code);
  }
}

void dtype_pack(DType dtype, const float *values, void *bytes, int64_t count) {
  int size = dtypes[dtype].bytes;
  for (int64_t i = 0; i < count; i++) {
    uint32_t code = dtype_encode(dtype, values[i], false);
    memcpy((char *)bytes + i * size, &code, (size_t)size);
  }
}
