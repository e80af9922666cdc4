// One GEMM with its sizes and addresses known. Kernels include this too, so it uses no other header.
#pragma once

enum { SUPPORT_THREADS = 256, CLEARED_BY_THREAD = 16 }; // For the runtime's own kernels.

// With blocks, a has a scale for each line of 128 along k, and b one for each line or each 128 x 128 tile.
typedef enum { SCALES_SCALAR, SCALES_ROWS, SCALES_LINES_BY_LINES, SCALES_LINES_BY_TILES } ScaleMode;
enum { SCALE_BLOCK = 128, TILE_SCALE_ALIGNMENT = 4 };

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
  const float *sums; // For the plain kernel: NULL, or the products, already summed; only block scales are in them.
  long long rows, columns, inner;
  int scales, fast_accum; // `scales` is a ScaleMode.
  long long candidate;    // Which of cuBLASLt's usable algorithms, counting from 0.
} GemmCall;

// What block `k` of one sum is multiplied by, in cuBLASLt's layouts. A macro, since it serves both C and kernels.
#define GEMM_BLOCK_SCALE(call, row, column, k)                                                                         \
  ((call).scales <= SCALES_ROWS                                                                                        \
       ? 1.0F                                                                                                          \
       : (call).scale_a[(k) * (call).rows + (row)] *                                                                   \
             (call).scale_b[(call).scales == SCALES_LINES_BY_LINES                                                     \
                                ? (k) * (call).columns + (column)                                                      \
                                : (column) / SCALE_BLOCK * (((call).inner + 511) / 512 * TILE_SCALE_ALIGNMENT) + (k)])
