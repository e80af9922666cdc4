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

DEVICE float matrix_element(const GemmMatrix &matrix, Index outer, Index inner) {
  Index at = matrix.transposed ? inner * matrix.pitch + outer : outer * matrix.pitch + inner;
  float value = 0;
#define TYPE(id, name, ...) value = matrix.type == TYPE_##id ? value_of(((const name *)matrix.data)[at]) : value;
#include "types.def"
  return value;
}

// The way through when cuBLASLt refuses a GEMM, or there is nothing to sum: slow, and right for every shape.
DEVICE void plain_gemm(const GemmCall &call) {
  await_earlier_kernels();
  for (Index i = Index(block_index()) * SUPPORT_THREADS + thread_index(); i < call.rows * call.columns;
       i += Index(block_count()) * SUPPORT_THREADS) {
    Index row = i / call.columns, column = i % call.columns, at = row * call.result.pitch + column;
    float sum = call.sums ? call.sums[i] : 0;
    Index stretch = call.scale_depth ? call.scale_depth : call.inner;
    for (Index start = 0; start < call.inner && !call.sums; start += stretch) {
      float part = 0;
      NO_UNROLL
      for (Index k = start; k < start + stretch && k < call.inner; k++)
        part += matrix_element(call.a, row, k) * matrix_element(call.b, column, k);
      sum += part * GEMM_BLOCK_SCALE(call, row, column, start);
    }
    if (call.inner && !call.scale_depth)
      sum = sum * GEMM_SCALE(call.scale_a, row, 0) * GEMM_SCALE(call.scale_b, column, 0);
    sum += call.bias.data ? matrix_element(call.bias, 0, column) : 0.0F;
    sum += call.addend.data ? matrix_element(call.addend, row, column) : 0.0F;
    if (call.result.type == TYPE_F32)
      ((float *)call.result.data)[at] = sum;
    else
      ((unsigned short *)call.result.data)[at] =
          call.result.type == TYPE_F16 ? to<f16>(sum).code(0) : to<bf16>(sum).code(0);
  }
}

} // namespace fp8c
