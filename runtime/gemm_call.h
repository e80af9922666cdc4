// One GEMM with its sizes and addresses known. Kernels include this too, so it uses no other header.
#pragma once

enum { SUPPORT_THREADS = 256, CLEARED_BY_THREAD = 16 }; // For the runtime's own kernels.

typedef struct {
  void *data;
  long long pitch;
  int type;       // An fp8c_type.
  int transposed; // Stored with the inner axis first.
} GemmMatrix;

// result[rows, columns] = (a[rows, inner] * scale_a) x (b[columns, inner] * scale_b)^T + bias + addend
typedef struct {
  GemmMatrix a, b, result;
  GemmMatrix bias, addend;        // Their data is NULL if there is none. The addend may be the result itself.
  const float *scale_a, *scale_b; // NULL for 1.
  const float *sums;              // For the plain kernel: NULL, or the unscaled products, already summed.
  long long rows, columns, inner;
  int row_scales, fast_accum;
  long long candidate; // Which of cuBLASLt's usable algorithms, counting from 0.
} GemmCall;
