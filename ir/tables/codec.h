// The reference conversions between f32 and each row of types.def.
#pragma once

#include "ir/tables/dtype.h"

float dtype_largest(DType dtype);

// Rounds to nearest even, but for i32 and e8m0. Only FP8 types saturate.
uint32_t dtype_encode(DType dtype, float value, bool saturate);
float dtype_decode(DType dtype, uint32_t code);
float dtype_round(DType dtype, float value, bool saturate);

// Between packed little-endian elements, at any alignment, and floats that the type holds exactly.
void dtype_unpack(DType dtype, const void *bytes, float *values, int64_t count);
void dtype_pack(DType dtype, const float *values, void *bytes, int64_t count);
