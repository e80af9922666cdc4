// The two kernels that the runtime launches for itself.
#pragma once

#include "gemm_call.h"
#include "values.cuh"

namespace fp8c {

// A thread clears CLEARED_BY_THREAD bytes. `bytes` is aligned to that, but the range need not be.
DEVICE void clear(unsigned char *bytes, Index first, Index end) {
  await_earlier_kernels();
  Index at = (first / CLEARED_BY_THREAD + Index(block_index()) * SUPPORT_THREADS + thread_index()) * CLEARED_BY_THREAD;
  unsigned zeros[CLEARED_BY_THREAD / 4] = {};
  if (at >= first && at + CLEARED_BY_THREAD <= end)
    return store_words<CLEARED_BY_THREAD / 4>(bytes + at, zeros);
  for (Index i = at < first ? first : at; i < end && i < at + CLEARED_BY_THREAD; i++)
    bytes[i] = 0;
}

// Types are numbered as in fp8c_type. The fnuz types never get here: the compiler widens them.
DEVICE float matrix_element(const GemmMatrix &matrix, Index outer, Index inner) {
  Index at = matrix.transposed ? inner * matrix.pitch + outer : outer * matrix.pitch + inner;
  switch (matrix.type) {
  case 0: return decode(f32{}, ((const f32 *)matrix.data)[at].bits);
  case 1: return decode(f16{}, ((const f16 *)matrix.data)[at].bits);
  case 2: return decode(bf16{}, ((const bf16 *)matrix.data)[at].bits);
  case 3: return decode(e4m3{}, ((const e4m3 *)matrix.data)[at].bits);
  default: return decode(e5m2{}, ((const e5m2 *)matrix.data)[at].bits);
  }
}

// The way through when cuBLASLt refuses a GEMM, or there is nothing to sum: slow, and right for every shape.
DEVICE void plain_gemm(const GemmCall &call) {
  await_earlier_kernels();
  for (Index i = Index(block_index()) * SUPPORT_THREADS + thread_index(); i < call.rows * call.columns;
       i += Index(block_count()) * SUPPORT_THREADS) {
    Index row = i / call.columns, column = i % call.columns, at = row * call.result.pitch + column;
    float sum = call.sums ? call.sums[i] : 0;
    Index stretch = call.scales > SCALES_ROWS ? SCALE_BLOCK : call.inner;
    for (Index start = 0; start < call.inner && !call.sums; start += stretch) {
      float part = 0;
      NO_UNROLL
      for (Index k = start; k < start + stretch && k < call.inner; k++)
        part += matrix_element(call.a, row, k) * matrix_element(call.b, column, k);
      sum += part * GEMM_BLOCK_SCALE(call, row, column, start / SCALE_BLOCK);
    }
    bool scales_afterwards = call.inner && call.scales <= SCALES_ROWS;
    sum *= call.scale_a && scales_afterwards ? call.scale_a[call.scales == SCALES_ROWS ? row : 0] : 1.0F;
    sum *= call.scale_b && scales_afterwards ? call.scale_b[call.scales == SCALES_ROWS ? column : 0] : 1.0F;
    sum += call.bias.data ? matrix_element(call.bias, 0, column) : 0.0F;
    sum += call.addend.data ? matrix_element(call.addend, row, column) : 0.0F;
    if (call.result.type == 0)
      ((float *)call.result.data)[at] = sum;
    else
      ((unsigned short *)call.result.data)[at] = call.result.type == 1 ? to<f16>(sum).code(0) : to<bf16>(sum).code(0);
  }
}

} // namespace fp8c
