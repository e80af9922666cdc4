// Written with real arithmetic, unlike the kernels' bit tricks, so that each checks the other.
#include "ir/graph/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "ir/base/text.h"

const DTypeInfo dtypes[DTYPE_COUNT] = {
    [DTYPE_F32] = {"f32", "float32", "F32", 4, 23, 127, 0x7f7fffff, 0x7fc00000, true},
    [DTYPE_F16] = {"f16", "float16", "F16", 2, 10, 15, 0x7bff, 0x7fff, true},
    [DTYPE_BF16] = {"bf16", "bfloat16", "BF16", 2, 7, 127, 0x7f7f, 0x7fff, true},
    [DTYPE_E4M3] = {"e4m3", "float8_e4m3fn", "F8_E4M3", 1, 3, 7, 0x7e, 0x7f, false},
    [DTYPE_E5M2] = {"e5m2", "float8_e5m2", "F8_E5M2", 1, 2, 15, 0x7b, 0x7f, true},
    [DTYPE_E4M3FNUZ] = {"e4m3fnuz", "float8_e4m3fnuz", "F8_E4M3FNUZ", 1, 3, 8, 0x7f, 0x80, false},
    [DTYPE_E5M2FNUZ] = {"e5m2fnuz", "float8_e5m2fnuz", "F8_E5M2FNUZ", 1, 2, 16, 0x7f, 0x80, false},
    [DTYPE_BOOL] = {"bool", "bool", "BOOL", 1, 0, 0, 1, 1, false},
};

bool dtype_parse(const char *word, DType *dtype) {
  static const char *const torch_aliases[DTYPE_COUNT] = {[DTYPE_F32] = "float", [DTYPE_F16] = "half"};
  if (!strncmp(word, "torch.", strlen("torch.")))
    word += strlen("torch.");
  for (DType candidate = 0; candidate < DTYPE_COUNT; candidate++) {
    const DTypeInfo *info = &dtypes[candidate];
    if (text_equal(word, info->name) || text_equal(word, info->torch_name) ||
        text_equal(word, info->safetensors_name) || text_equal(word, torch_aliases[candidate])) {
      *dtype = candidate;
      return true;
    }
  }
  return false;
}

bool dtype_is_fp8(DType dtype) { return dtypes[dtype].bytes == 1 && dtype != DTYPE_BOOL; }

bool dtype_is_wide(DType dtype) { return dtypes[dtype].bytes > 1; }

bool dtype_holds(DType wide, DType narrow) {
  return wide == narrow || (dtype_is_wide(wide) && dtypes[wide].bytes > dtypes[narrow].bytes);
}

float dtype_largest(DType dtype) { return dtype_decode(dtype, dtypes[dtype].largest_code); }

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

uint32_t dtype_encode(DType dtype, float value, bool saturate) {
  const DTypeInfo *info = &dtypes[dtype];
  if (dtype == DTYPE_BOOL)
    return value != 0;
  if (isnan(value))
    return info->nan_code;
  uint32_t code = info->largest_code + 1;
  if (isfinite(value)) {
    int exponent = MAX(stored_exponent(value), 1 - info->bias);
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
  uint32_t magnitude = code & (sign_bit(info) - 1);
  float sign = code & sign_bit(info) ? -1.0F : 1.0F;
  if (code == info->nan_code || magnitude > info->largest_code + info->has_infinity)
    return NAN;
  if (magnitude > info->largest_code)
    return sign * INFINITY;
  int exponent = MAX((int)(magnitude >> info->mantissa_bits), 1);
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
