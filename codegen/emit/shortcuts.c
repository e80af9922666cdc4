#include "codegen/emit/shortcuts.h"

static bool computes(const Term *term, Op op, DType dtype) {
  return term->kind == TERM_COMPUTE && term->node->op == op && term->node->dtype == dtype;
}

static bool is_literal_within(const Term *term, float least, float most) {
  return computes(term, OP_LITERAL, DTYPE_F32) && term->node->attributes.literal >= least &&
         term->node->attributes.literal <= most;
}

// floor_pow2(largest / maximum(amax, tiny)), as in the recipes. The bounds keep it and its inverse normal numbers.
static bool is_pow2_scale(const Term *term) {
  if (!computes(term, OP_FLOOR_POW2, DTYPE_F32) || !computes(term->operands[0], OP_DIV, DTYPE_F32))
    return false;
  const Term *largest = term->operands[0]->operands[0], *amax = term->operands[0]->operands[1];
  return is_literal_within(largest, 4, 0x1p20F) && computes(amax, OP_MAXIMUM, DTYPE_F32) &&
         is_literal_within(amax->operands[1], 0x1p-100F, 1);
}

const char *emit_shortcut(const Emitter *emitter, const Term *term) {
  const char *const *values = emitter->values;
  Term *const *operands = term->operands;
  if (is_pow2_scale(term))
    return FORMAT("pow2_quotient(%s, %s)", values[operands[0]->operands[0]->index],
                  values[operands[0]->operands[1]->index]);
  if (computes(term, OP_DIV, DTYPE_F32) && is_literal_within(operands[0], 1, 1) && is_pow2_scale(operands[1]))
    return FORMAT("pow2_inverse(%s)", values[operands[1]->index]);
  if (computes(term, OP_MUL, DTYPE_BF16) && operands[0]->node->dtype == DTYPE_BF16 &&
      operands[1]->node->dtype == DTYPE_BF16)
    return FORMAT("bf16_product(%s, %s)", values[operands[0]->index], values[operands[1]->index]);
  return NULL;
}
