#include "runtime/cpu/gemm.h"

#include <stdlib.h>

#include "ir/tables/codec.h"
#include "ir/tables/scale_format.h"

enum { PANEL = 32, CODES = 1 << 16 };

bool cublas_would_take(const GemmCall *call, Capabilities capabilities) {
  if (dtype_is_wide((DType)call->a.type))
    return call->a.type == call->b.type && (call->result.type == call->a.type || call->result.type == FP8C_F32);
  long long result_bytes = dtypes[call->result.type].bytes;
  long long sizes =
      call->inner | call->a.pitch | call->b.pitch | call->columns * result_bytes | call->result.pitch * result_bytes;
  uintptr_t addresses = (uintptr_t)call->a.data | (uintptr_t)call->b.data | (uintptr_t)call->result.data |
                        (uintptr_t)call->scale_a.data | (uintptr_t)call->scale_b.data;
  bool supported = dtypes_multiply_in_fp8((DType)call->a.type, (DType)call->b.type) &&
                   !(scale_formats[call->scales].needs & ~capabilities);
  bool epilogue = !(call->bias.data && call->result.type == FP8C_F32) && call->addend.pitch * result_bytes % 16 == 0;
  return supported && epilogue && sizes % 16 == 0 && addresses % 16 == 0 && !call->a.transposed &&
         !call->b.transposed && (call->scales == SCALES_SCALAR || (call->scale_a.data && call->scale_b.data)) &&
         (!call->scale_depth || (!call->fast_accum && (call->rows | call->columns) % 4 == 0));
}

// Writes `count` of the matrix's rows from `first` on, as floats `stride` apart along k and `step` apart across rows.
static void widen(const GemmMatrix *matrix, const float *values, long long first, long long count, long long inner,
                  float *out, long long step, long long stride) {
  for (long long row = 0; row < count; row++)
    for (long long k = 0; k < inner; k++) {
      long long at = matrix->transposed ? k * matrix->pitch + first + row : (first + row) * matrix->pitch + k;
      out[row * step + k * stride] = matrix->type == FP8C_F32          ? ((const float *)matrix->data)[at]
                                     : dtypes[matrix->type].bytes == 2 ? values[((const uint16_t *)matrix->data)[at]]
                                                                       : values[((const uint8_t *)matrix->data)[at]];
    }
}

static void list_values(int type, float *values) {
  for (unsigned code = 0; type != FP8C_F32 && code < 1U << 8 * dtypes[type].bytes; code++)
    values[code] = dtype_decode((DType)type, code);
}

// A panel's columns advance together, which lets the compiler use vectors without changing the order of any sum.
static void multiply_panel(const float *row, const float *panel, long long inner, float *sums) {
  float totals[PANEL] = {0};
  for (long long k = 0; k < inner; k++)
#pragma GCC unroll 32
    for (int column = 0; column < PANEL; column++)
      totals[column] += row[k] * panel[k * PANEL + column];
  for (int column = 0; column < PANEL; column++)
    sums[column] = totals[column];
}

float *host_gemm_sums(const GemmCall *call) {
  long long rows = call->rows, columns = call->columns, inner = call->inner;
  float *sums = calloc((size_t)(rows * columns), sizeof *sums);
  float *a = calloc((size_t)((rows + PANEL) * inner + CODES), sizeof *a);
  if (!sums || !a) {
    free(sums);
    free(a);
    return NULL;
  }
  float *panel = a + rows * inner, *values = panel + PANEL * inner;
  list_values(call->a.type, values);
  widen(&call->a, values, 0, rows, inner, a, inner, 1);
  list_values(call->b.type, values);
  long long stretch = call->scale_depth ? call->scale_depth : inner;
  for (long long first = 0; first < columns; first += PANEL) {
    long long count = columns - first < PANEL ? columns - first : PANEL;
    widen(&call->b, values, first, count, inner, panel, 1, PANEL);
    for (long long row = 0; row < rows; row++)
      for (long long k = 0; k < inner; k += stretch) {
        float totals[PANEL];
        multiply_panel(a + row * inner + k, panel + k * PANEL, inner - k < stretch ? inner - k : stretch, totals);
        for (long long i = 0; i < count; i++)
          sums[row * columns + first + i] += totals[i] * GEMM_BLOCK_SCALE(*call, row, first + i, k);
      }
  }
  free(a);
  return sums;
}
