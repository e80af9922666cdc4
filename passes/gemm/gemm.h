// A matrix op as cuBLASLt will see it: result[rows, columns] = a[rows, inner] x b[columns, inner]^T.
#pragma once

#include "ir/graph/graph.h"
#include "ir/tables/scale_format.h"

enum { GEMM_ALIGNMENT = 16 };

typedef enum { GEMM_A, GEMM_B, GEMM_SCALE_A, GEMM_SCALE_B, GEMM_BIAS, GEMM_ADDEND, GEMM_OPERAND_COUNT } GemmRole;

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
  ScaleFormatId scales;
  bool fast_accum; // The tensor cores keep the sums. For wide operands that loses nothing.
} Gemm;

Gemm gemm_describe(Node *node);
// How a scale operand of a scaled_matmul is laid out.
const ScaleLayout *gemm_scale_layout(const Node *scale);
