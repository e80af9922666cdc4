#include "passes/gemm/gemm.h"

// cuBLASLt reads a wide matrix either way round, so a transpose is free.
static GemmOperand wide_operand(Node *node, bool transposed) {
  bool absorbs = node->op == OP_TRANSPOSE && node->shape.rank == 2;
  return (GemmOperand){.node = absorbs ? node->operands[0] : node, .transposed = transposed != absorbs};
}

static Node *scale_unless_one(Node *scale) {
  return scale->op == OP_LITERAL && scale->attributes.literal == 1 ? NULL : scale;
}

Gemm gemm_describe(Node *node) {
  Node *const *operands = node->operands;
  Gemm gemm = {.result = node,
               .rows = shape_rows(&node->shape),
               .columns = shape_columns(&node->shape),
               .inner = shape_columns(&operands[GEMM_A]->shape)};
  gemm.operands[GEMM_BIAS].node = node_bias(node);
  gemm.operands[GEMM_ADDEND].node = node_addend(node);
  if (node->op == OP_MATMUL) {
    gemm.operands[GEMM_A] = wide_operand(operands[GEMM_A], false);
    gemm.operands[GEMM_B] = wide_operand(operands[GEMM_B], true);
    return gemm;
  }
  const Node *blocks = node_block_scales(operands[GEMM_SCALE_B]);
  bool has_rows = operands[GEMM_SCALE_A]->shape.rank || operands[GEMM_SCALE_B]->shape.rank;
  gemm.scales = !blocks                            ? (has_rows ? GEMM_ROW_SCALES : GEMM_SCALARS)
                : blocks->attributes.block[0] == 1 ? GEMM_LINES_BY_LINES
                                                   : GEMM_LINES_BY_TILES;
  // FP8 GEMMs need every row, of operands and result, to be a multiple of 16 bytes; with block scales, whole rows too.
  bool pad_inner = gemm.inner.factor % GEMM_ALIGNMENT;
  gemm.pad_result = gemm.columns.factor * (blocks ? 1 : dtypes[node->dtype].bytes) % GEMM_ALIGNMENT;
  gemm.pad_result_rows = blocks && gemm.rows.factor % GEMM_ALIGNMENT;
  gemm.operands[GEMM_A] =
      (GemmOperand){.node = operands[GEMM_A], .pad_columns = pad_inner, .pad_rows = gemm.pad_result_rows};
  gemm.operands[GEMM_B] =
      (GemmOperand){.node = operands[GEMM_B], .pad_columns = pad_inner, .pad_rows = gemm.pad_result};
  for (GemmRole role = GEMM_SCALE_A; role <= GEMM_SCALE_B; role++)
    gemm.operands[role].node = has_rows ? operands[role] : scale_unless_one(operands[role]);
  gemm.operands[GEMM_SCALE_B].pad_rows = gemm.scales == GEMM_ROW_SCALES && gemm.pad_result;
  return gemm;
}
