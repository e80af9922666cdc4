#include "ir/typecheck/checks.h"

#include <assert.h>

static bool check_experts_agree(const Site *site, const Node *node) {
  int experts = node_routing(node) ? node_routing(node)->experts : 0;
  for (int i = 0; i < node->operand_count; i++) {
    int theirs = node->operands[i]->experts;
    if (experts && theirs && theirs != experts)
      return site_fail(site, NULL, "this joins values of %d experts and of %d", experts, theirs);
    experts = MAX(experts, theirs);
  }
  Dim rows = shape_rows(&node->shape), columns = shape_columns(&node->shape);
  return !((rows.routing && rows.powers) || (columns.routing && columns.powers)) ||
         site_fail(site, NULL, "an expert's rows cannot share an axis with an open dimension; fix that with -D");
}

Node *check_and_intern(const Site *site, Node *node) {
  if (!check_experts_agree(site, node))
    return NULL;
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

bool check_plain_layout(const Site *site, const Value *argument, const Node *x) {
  if (node_is_order(x))
    return site_fail(site, argument, "a route is only for gather_rows and scatter_rows");
  return !node_block_scales(x) || site_fail(site, argument, "block_scales are only for scaled_matmul");
}

bool check_shared(const Site *site, const Value *argument, const Node *x) {
  return !x->experts ||
         site_fail(site, argument, "each expert has a %s of its own; stack or scatter them", TYPE_TEXT(x));
}

static bool moves_rows(Op op) { return op == OP_GATHER_ROWS || op == OP_SCATTER_ROWS; }

static bool knows_layout(Op op, int operand) {
  return op == OP_SAVED || (op == OP_SCALED_MATMUL && operand >= 2) || (moves_rows(op) && operand == 0);
}

static int tensor_parameter_count(Op op) {
  if (ops[op].class == CLASS_MAP)
    return op_parameter_count(op);
  return op == OP_SCALED_MATMUL ? 4 : op == OP_MATMUL || op == OP_CONCAT || op == OP_SHIFT_IN || moves_rows(op) ? 2 : 1;
}

bool check_operands(const Site *site, Op op, const Value *arguments, Node *node) {
  assert(op_parameter_count(op));
  *node = (Node){.op = op, .operand_count = tensor_parameter_count(op), .where = site->where};
  for (int i = 0; i < node->operand_count; i++)
    if (!(node->operands[i] = expect_tensor(site, &arguments[i])) ||
        (!knows_layout(op, i) && !check_plain_layout(site, &arguments[i], node->operands[i])))
      return false;
  assert(node->operands[0]);
  node->dtype = node->operands[0]->dtype;
  node->shape = node->operands[0]->shape;
  return true;
}
