#include "ir/typecheck/checks.h"

#include <assert.h>

Node *check_and_intern(const Site *site, Node *node) {
  if (!shape_within_limits(&node->shape))
    return REFUSE(NULL, "the result is too large: the limits are 2^31 - 1 an axis and 2^52 elements");
  if (site->graph->nodes.count >= MAX_NODES)
    return REFUSE(NULL, "the graph has more than %d nodes", MAX_NODES);
  return graph_intern(site->graph, node);
}

bool check_wide(const Site *site, const Value *argument, const Node *x) {
  return dtype_is_wide(x->dtype) ||
         site_fail(site, argument, "%s needs a cast first, such as cast(..., f32)", TYPE_TEXT(x));
}

bool check_not_block_scales(const Site *site, const Value *argument, const Node *x) {
  return !node_block_scales(x) || site_fail(site, argument, "block_scales are only for scaled_matmul");
}

static int tensor_parameter_count(Op op) {
  if (ops[op].class == CLASS_MAP)
    return op_parameter_count(op);
  return op == OP_SCALED_MATMUL ? 4 : op == OP_MATMUL || op == OP_CONCAT || op == OP_SHIFT_IN ? 2 : 1;
}

bool check_operands(const Site *site, Op op, const Value *arguments, Node *node) {
  assert(op_parameter_count(op));
  *node = (Node){.op = op, .operand_count = tensor_parameter_count(op), .where = site->where};
  for (int i = 0; i < node->operand_count; i++)
    if (!(node->operands[i] = expect_tensor(site, &arguments[i])) ||
        (op != OP_SAVED && op != OP_SCALED_MATMUL && !check_not_block_scales(site, &arguments[i], node->operands[i])))
      return false;
  assert(node->operands[0]);
  node->dtype = node->operands[0]->dtype;
  node->shape = node->operands[0]->shape;
  return true;
}
