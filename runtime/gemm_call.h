// One GEMM with its sizes and addresses known. Kernels include this too, so it uses no other header.
#pragma once

enum { SUPPORT_THREADS = 256, CLEARED_BY_THREAD = 16 }; // For the runtime's own kernels.
enum { GROUP_ALIGNMENT = 128 };                         // In memory, each expert's rows start at a multiple of this.

// Experts' GEMMs are one launch. Each expert has some of the result's rows, or some of the inner axis.
typedef enum { UNGROUPED, GROUPED_ROWS, GROUPED_INNER } Grouping;

typedef struct {
  void *data;
  long long pitch;
  int type;       // An fp8c_type.
  int transposed; // Stored with the inner axis first.
} GemmMatrix;

// One operand's scales, with their ScaleLayout worked out for this GEMM's sizes.
typedef struct {
  const float *data;                  // NULL for 1.
  long long rows;                     // How many share a scale.
  long long row_stride, depth_stride; // To the next block's scale.
} GemmScales;

// The scale of a row's `block`th block along the inner axis. A macro, since it serves both C and kernels.
#define GEMM_SCALE(scales, row, block)                                                                                 \
  ((scales).data ? (scales).data[(row) / (scales).rows * (scales).row_stride + (block) * (scales).depth_stride] : 1.0F)

// result[rows, columns] = (a[rows, inner] * scale_a) x (b[columns, inner] * scale_b)^T + bias + addend
// It has no padding bytes, since it is hashed and compared whole.
typedef struct {
  GemmMatrix a, b, result;
  GemmMatrix bias, addend; // Their data is NULL if there is none. The addend may be the result itself.
  GemmScales scale_a, scale_b;
  const float *sums; // For the plain kernel: NULL, or the products, already summed; only block scales are in them.
  long long rows, columns, inner;
  int scales;      // A ScaleFormatId.
  int scale_depth; // How much of the inner axis one scale covers; 0 for all of it.
  int fast_accum;
  int candidate; // Which of cuBLASLt's usable algorithms, counting from 0.
} GemmCall;

// What the partial sum that starts at `k` is multiplied by. Scales that cover the whole inner axis apply to the total.
#define GEMM_BLOCK_SCALE(call, row, column, k)                                                                         \
  ((call).scale_depth ? GEMM_SCALE((call).scale_a, row, (k) / (call).scale_depth) *                                    \
                            GEMM_SCALE((call).scale_b, column, (k) / (call).scale_depth)                               \
                      : 1.0F)
