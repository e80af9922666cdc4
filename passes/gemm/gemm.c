#include "passes/gemm/gemm.h"

// cuBLASLt reads a wide matrix either way round, so a transpose is free.
static GemmOperand wide_operand(Node *node, bool transposed) {
  bool absorbs = node->op == OP_TRANSPOSE && node->shape.rank == 2;
  return (GemmOperand){.node = absorbs ? node->operands[0] : node, .transposed = transposed != absorbs};
}

static Node *scale_unless_one(Node *scale) {
  return scale->op == OP_LITERAL && scale->attributes.literal == 1 ? NULL : scale;
}

const ScaleLayout *gemm_scale_layout(const Node *scale) {
  const Node *blocks = node_block_scales(scale);
  return blocks ? scale_layout_find(blocks->attributes.block[0], blocks->attributes.block[1])
                : &scale_layouts[scale->shape.rank ? PER_ROW_SCALES : PER_TENSOR_SCALES];
}

// A scalar beside row scales counts as row scales: `lower` repeats it, unless its operand has only one row.
static ScaleFormatId scale_format_of(const Node *node) {
  const ScaleLayout *a = gemm_scale_layout(node->operands[GEMM_SCALE_A]),
                    *b = gemm_scale_layout(node->operands[GEMM_SCALE_B]);
  return scale_format_find(a->rows ? a : b, b->rows ? b : a);
}

// Experts' GEMMs never go to cuBLASLt. Both operands lie with the inner axis last, and only that is padded.
static Gemm describe_grouped(Gemm gemm) {
  Node *const *operands = gemm.result->operands;
  bool is_wide = gemm.result->op == OP_MATMUL, pad_inner = gemm.inner.factor % GEMM_ALIGNMENT;
  gemm.operands[GEMM_A] = (GemmOperand){operands[GEMM_A], .pad_columns = pad_inner};
  gemm.operands[GEMM_B] = is_wide ? wide_operand(operands[GEMM_B], true) : (GemmOperand){.node = operands[GEMM_B]};
  gemm.operands[GEMM_B].pad_columns = pad_inner;
  gemm.fast_accum |= is_wide;
  return gemm;
}

Gemm gemm_describe(Node *node) {
  Node *const *operands = node->operands;
  Gemm gemm = {.result = node,
               .rows = shape_rows(&node->shape),
               .columns = shape_columns(&node->shape),
               .inner = shape_columns(&operands[GEMM_A]->shape),
               .fast_accum = node->attributes.fast_accum};
  gemm.operands[GEMM_BIAS].node = node_bias(node);
  gemm.operands[GEMM_ADDEND].node = node_addend(node);
  gemm.scales = node->op == OP_MATMUL ? SCALES_SCALAR : scale_format_of(node);
  for (GemmRole role = GEMM_SCALE_A; role <= GEMM_SCALE_B && node->op != OP_MATMUL; role++)
    gemm.operands[role].node = gemm.scales == SCALES_SCALAR ? scale_unless_one(operands[role]) : operands[role];
  if (node->experts)
    return describe_grouped(gemm);
  if (node->op == OP_MATMUL) {
    gemm.operands[GEMM_A] = wide_operand(operands[GEMM_A], false);
    gemm.operands[GEMM_B] = wide_operand(operands[GEMM_B], true);
    return gemm;
  }
  bool blocks = scale_formats[gemm.scales].a->depth;
  // FP8 GEMMs need every row, of operands and result, to be a multiple of 16 bytes; with block scales, whole rows too.
  bool pad_inner = gemm.inner.factor % GEMM_ALIGNMENT;
  gemm.pad_result = gemm.columns.factor * (blocks ? 1 : dtypes[node->dtype].bytes) % GEMM_ALIGNMENT;
  gemm.pad_result_rows = blocks && gemm.rows.factor % GEMM_ALIGNMENT;
  gemm.operands[GEMM_A] =
      (GemmOperand){.node = operands[GEMM_A], .pad_columns = pad_inner, .pad_rows = gemm.pad_result_rows};
  gemm.operands[GEMM_B] =
      (GemmOperand){.node = operands[GEMM_B], .pad_columns = pad_inner, .pad_rows = gemm.pad_result};
  gemm.operands[GEMM_SCALE_B].pad_rows = gemm.scales == SCALES_ROWS && gemm.pad_result;
  return gemm;
}
