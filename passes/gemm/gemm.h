// A matrix op as cuBLASLt will see it: result[rows, columns] = a[rows, inner] x b[columns, inner]^T.
#pragma once

#include "ir/graph/graph.h"

enum { GEMM_ALIGNMENT = 16 };

typedef enum { GEMM_A, GEMM_B, GEMM_SCALE_A, GEMM_SCALE_B, GEMM_BIAS, GEMM_ADDEND, GEMM_OPERAND_COUNT } GemmRole;

// Numbered as the runtime's ScaleMode.
typedef enum { GEMM_SCALARS, GEMM_ROW_SCALES, GEMM_LINES_BY_LINES, GEMM_LINES_BY_TILES } GemmScales;

typedef struct {
  Node *node;      // NULL if absent, as a scale of 1 is.
  bool transposed; // Stored with `inner` as its first axis. Only wide operands can be.
  bool pad_columns, pad_rows;
} GemmOperand;

typedef struct {
  Node *result;
  GemmOperand operands[GEMM_OPERAND_COUNT];
  Dim rows, columns, inner;
  bool pad_result, pad_result_rows;
  GemmScales scales;
} Gemm;

Gemm gemm_describe(Node *node);
