#include "ir/graph/probe.h"

#include <math.h>

int node_clamped_operand(const Node *node, DType type) {
  for (int i = 0; i < 2 && (node->op == OP_MINIMUM || node->op == OP_MAXIMUM); i++) {
    const Node *bound = node->operands[1 - i];
    if (bound->op == OP_LITERAL &&
        (node->op == OP_MINIMUM ? 1.0F : -1.0F) * bound->attributes.literal >= dtype_largest(type))
      return i;
  }
  return -1;
}

static bool is_scale_of(const Node *scale, const Node *product) {
  return scale->blockwise || !scale->shape.rank || !dim_equal(node_elements(scale), node_elements(product));
}

int node_scaled_operand(const Node *node) {
  if ((node->op == OP_MUL || node->op == OP_DIV) && is_scale_of(node->operands[1], node))
    return 0;
  return node->op == OP_MUL && is_scale_of(node->operands[0], node) ? 1 : -1;
}

bool node_can_make_non_finite(const Node *node) {
  if (node->dtype == DTYPE_BOOL || node->dtype == DTYPE_I32 || node_is_literal(node))
    return false;
  for (int i = 0; i < node->operand_count; i++)
    if (node->operands[i]->op == OP_LITERAL && isnan(node->operands[i]->attributes.literal))
      return true;
  if (node->op == OP_CAST)
    return !dtype_holds(node->dtype, node->operands[0]->dtype) &&
           !(node_is_fp8_cast(node) && node->attributes.saturate);
  return node_class(node) == CLASS_MAP ? !(ops[node->op].flags & EXACT)
                                       : node->op == OP_SUM || node_class(node) == CLASS_MATRIX;
}

static bool passes_infinity(const Node *node, const Node *operand) {
  if (node_class(node) == CLASS_MATRIX)
    return operand == node_bias(node) || operand == node_addend(node);
  return dtype_is_wide(node->dtype) && !(ops[node->op].flags & SQUASHES);
}

bool *graph_find_meant_infinities(const Graph *graph) {
  bool *meant = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
  EACH (item, graph->nodes) {
    const Node *node = *item;
    meant[node->id] = node->op == OP_LITERAL && isinf(node->attributes.literal);
    for (int i = 0; i < node->operand_count; i++)
      meant[node->id] |= meant[node->operands[i]->id] && passes_infinity(node, node->operands[i]);
  }
  return meant;
}
