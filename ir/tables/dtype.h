// The table of element types (types.def) as C data.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
#define TYPE(id, ...) DTYPE_##id,
#include "ir/tables/types.def"
  DTYPE_COUNT
} DType;

typedef enum {
  KIND_WIDE,     // A float of 16 bits or more. Arithmetic works on these.
  KIND_FP8,      // Only casts, views and scaled GEMMs take these.
  KIND_INDEX,    // A whole number. Only casts, views and the choice of experts take these.
  KIND_EXPONENT, // A power of two, with no sign and no zero. Only casts, views and stored scales take these.
  KIND_BOOL,     // The result of a comparison.
} DTypeKind;

typedef struct {
  const char *name, *kernel_name, *torch_name, *safetensors_name;
  const char *constant; // Its fp8c_type, as C source.
  DTypeKind kind;
  int bytes, mantissa_bits, bias;
  uint32_t largest_code, nan_code;
  bool has_infinity;
} DTypeInfo;

extern const DTypeInfo dtypes[DTYPE_COUNT];

// Takes the IR's, PyTorch's and safetensors' names.
bool dtype_parse(const char *word, DType *dtype);
bool dtype_is_fp8(DType dtype);
bool dtype_is_wide(DType dtype);
// Whether every value of `narrow` is a value of `wide`.
bool dtype_holds(DType wide, DType narrow);
// Whether an FP8 GEMM can have operands of these types.
bool dtypes_multiply_in_fp8(DType a, DType b);
