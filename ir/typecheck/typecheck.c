#include "ir/typecheck/typecheck.h"

#include "ir/typecheck/blocks.h"
#include "ir/typecheck/experts.h"
#include "ir/typecheck/matrix.h"

Node *op_apply(const Site *site, Op op, const Value *arguments) {
  switch (ops[op].class) {
  case CLASS_BLOCKWISE: return apply_blockwise_op(site, op, arguments);
  case CLASS_EXPERTS: return apply_experts_op(site, op, arguments);
  case CLASS_MATRIX: return apply_matrix_op(site, op, arguments);
  default: return apply_basic_op(site, op, arguments);
  }
}
