// Element types, and the reference conversions between them and f32.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The order is the C interface's: see fp8c_type.
typedef enum {
  DTYPE_F32,
  DTYPE_F16,
  DTYPE_BF16,
  DTYPE_E4M3,
  DTYPE_E5M2,
  DTYPE_E4M3FNUZ,
  DTYPE_E5M2FNUZ,
  DTYPE_BOOL,
  DTYPE_COUNT
} DType;

typedef struct {
  const char *name, *torch_name, *safetensors_name;
  int bytes, mantissa_bits, bias;
  uint32_t largest_code, nan_code;
  bool has_infinity;
} DTypeInfo;

extern const DTypeInfo dtypes[DTYPE_COUNT];

bool dtype_parse(const char *word, DType *dtype);
bool dtype_is_fp8(DType dtype);
bool dtype_is_wide(DType dtype);
// Whether every value of `narrow` is a value of `wide`.
bool dtype_holds(DType wide, DType narrow);
float dtype_largest(DType dtype);

// Rounds to nearest even. Only FP8 types saturate.
uint32_t dtype_encode(DType dtype, float value, bool saturate);
float dtype_decode(DType dtype, uint32_t code);
float dtype_round(DType dtype, float value, bool saturate);

// Between packed little-endian elements, at any alignment, and floats that the type holds exactly.
void dtype_unpack(DType dtype, const void *bytes, float *values, int64_t count);
void dtype_pack(DType dtype, const float *values, void *bytes, int64_t count);
