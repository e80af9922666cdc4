// From a node back to the arguments that made it.
#include "ir/typecheck/typecheck.h"

static Value axis_value(int axis, int rank) { return value_integer(axis == rank - 1 ? -1 : axis); }

static Value axes_value(Arena *arena, unsigned axes, int rank) {
  Value items[MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < rank; axis++)
    if (axes >> axis & 1)
      items[count++] = axis_value(axis, rank);
  return count == rank ? value_word("all") : count == 1 ? items[0] : value_list(arena, items, count);
}

static Value tensor_or_none(Node *node) { return node ? value_tensor(node) : value_word("none"); }

void op_arguments(const Graph *graph, const Node *node, Value arguments[MAX_PARAMETERS]) {
  const Attributes *attributes = &node->attributes;
  Value *next = arguments;
  int optional = attributes->has_bias + attributes->has_addend + (node_guard(node) != NULL);
  for (int i = 0; i < node->operand_count - optional; i++)
    *next++ = value_tensor(node->operands[i]);
  if (node_class(node) == CLASS_FOLD) {
    next[0] = axes_value(graph->arena, attributes->axes, node->operands[0]->shape.rank);
    next[1] = value_bool(attributes->keepdims);
    next[2] = tensor_or_none(node_guard(node));
  } else if (node->op == OP_CAST) {
    next[0] = value_dtype(node->dtype);
    next[1] = value_bool(attributes->saturate);
  } else if (node->op == OP_RESHAPE || node->op == OP_BROADCAST) {
    next[0] = value_shape(graph->arena, &node->shape);
  } else if (node->op == OP_SLICE || node->op == OP_CONCAT) {
    next[0] = axis_value(attributes->axis, node->shape.rank);
    next[1] = next[2] = value_size(attributes->start);
    dim_add(attributes->start, node->shape.dims[attributes->axis], &next[2].size);
  } else if (node_class(node) == CLASS_BLOCKWISE) {
    next[0] = value_list(graph->arena,
                         (Value[]){value_integer(attributes->block[0]), value_integer(attributes->block[1])}, 2);
    next[1] = value_shape(graph->arena, &node->shape);
  } else if (node->op == OP_ROUTE || node->op == OP_ROUTE_BY_ENDS) {
    next[0] = node->op == OP_ROUTE ? value_integer(node->experts) : value_size(node_routing(node)->slots);
    next[1] = value_word(node_routing(node)->name);
  } else if (node->op == OP_STACK) {
    next[0] = value_size(node->shape.dims[0]);
  } else if (node->op == OP_MATMUL) {
    next[0] = node->dtype == node->operands[0]->dtype ? value_word("none") : value_dtype(node->dtype);
  } else if (node->op == OP_SCALED_MATMUL) {
    next[0] = value_dtype(node->dtype);
    next[1] = value_bool(attributes->fast_accum);
    next[2] = value_integer(0);
  }
  if (node_class(node) == CLASS_MATRIX) {
    arguments[op_parameter_count(node->op) - 2] = tensor_or_none(node_bias(node));
    arguments[op_parameter_count(node->op) - 1] = tensor_or_none(node_addend(node));
  }
}
