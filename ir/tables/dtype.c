#include "ir/tables/dtype.h"

#include <string.h>

const DTypeInfo dtypes[DTYPE_COUNT] = {
#define TYPE(id, in_kernels, name, kind, bytes, mantissa, bias, largest, nan, inf, torch, safetensors, cublas)         \
  {name, #in_kernels, torch, safetensors, "FP8C_" #id, KIND_##kind, bytes, mantissa, bias, largest, nan, inf},
#include "ir/tables/types.def"
};

bool dtype_parse(const char *word, DType *dtype) {
  static const char *const torch_aliases[DTYPE_COUNT] = {[DTYPE_F32] = "float", [DTYPE_F16] = "half"};
  if (!strncmp(word, "torch.", strlen("torch.")))
    word += strlen("torch.");
  for (DType candidate = 0; candidate < DTYPE_COUNT; candidate++) {
    const DTypeInfo *info = &dtypes[candidate];
    if (!strcmp(word, info->name) || !strcmp(word, info->torch_name) || !strcmp(word, info->safetensors_name) ||
        (torch_aliases[candidate] && !strcmp(word, torch_aliases[candidate]))) {
      *dtype = candidate;
      return true;
    }
  }
  return false;
}

bool dtype_is_fp8(DType dtype) { return dtypes[dtype].kind == KIND_FP8; }

bool dtype_is_wide(DType dtype) { return dtypes[dtype].kind == KIND_WIDE; }

bool dtype_holds(DType wide, DType narrow) {
  bool has_range = dtypes[narrow].kind != KIND_EXPONENT || dtypes[wide].bias >= dtypes[narrow].bias;
  return wide == narrow || (dtype_is_wide(wide) && dtypes[wide].bytes > dtypes[narrow].bytes && has_range);
}

bool dtypes_multiply_in_fp8(DType a, DType b) {
  return (a == DTYPE_E4M3 && (b == DTYPE_E4M3 || b == DTYPE_E5M2)) || (a == DTYPE_E5M2 && b == DTYPE_E4M3);
}
