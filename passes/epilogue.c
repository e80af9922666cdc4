// Written in C, not as rules, because it looks through any number of reshapes on both sides of the add.
#include "passes/epilogue.h"

#include "ir/typecheck.h"
#include "passes/gemm.h"

// The GEMM whose result `value` is, if nothing else uses that. Widening it to f32 is no obstacle.
static Node *sole_gemm_under(const Graph *graph, Node *value) {
  bool widened = false;
  for (; graph_used_once(graph, value); value = value->operands[0]) {
    if (node_class(value) == CLASS_MATRIX)
      return widened && node_bias(value) ? NULL : value;
    bool widens = value->op == OP_CAST && value->dtype == DTYPE_F32;
    bool keeps_rows = value->op == OP_RESHAPE && node_keeps_rows(value);
    if (!widens && !keeps_rows)
      break;
    widened |= widens;
  }
  return NULL;
}

// Anything else would have to be written out first, where a kernel could have added it on the way.
static bool is_in_memory(const Node *value) {
  while (value->op == OP_RESHAPE)
    value = value->operands[0];
  return value->op == OP_INPUT || node_class(value) == CLASS_MATRIX;
}

static Node *absorb(Graph *graph, Node *sum, Node *product, Node *other) {
  Node *gemm = sole_gemm_under(graph, product);
  if (!gemm || !node_same_type(product, sum) || other->dtype != sum->dtype || node_addend(gemm) ||
      gemm_describe(gemm).pad_result)
    return NULL;
  Shape per_column = {1, {shape_columns(&gemm->shape)}};
  bool is_addend = node_same_type(other, sum) && is_in_memory(other) && !gemm_describe(gemm).pad_result_rows;
  bool bias_type_fits = gemm->op == OP_MATMUL ? sum->dtype == gemm->operands[0]->dtype : sum->dtype != DTYPE_F32;
  bool is_bias = shape_equal(&other->shape, &per_column) && bias_type_fits && !node_bias(gemm);
  if (!is_addend && !is_bias)
    return NULL;
  Site site = {.graph = graph, .where = gemm->where};
  Value arguments[MAX_PARAMETERS];
  op_arguments(graph, gemm, arguments);
  arguments[gemm->op == OP_MATMUL ? 2 : 4] = value_dtype(sum->dtype);
  arguments[op_parameter_count(gemm->op) - (is_addend ? 1 : 2)] =
      value_tensor(is_addend ? build_shaped(&site, OP_RESHAPE, other, &gemm->shape) : other);
  return build_shaped(&site, OP_RESHAPE, op_apply(&site, gemm->op, arguments), &sum->shape);
}

static Node *absorb_either_side(void *state, Node *node) {
  Graph *graph = state;
  Node *absorbed = NULL;
  for (int side = 1; side >= 0 && node->op == OP_ADD && !absorbed; side--)
    absorbed = absorb(graph, node, node->operands[side], node->operands[1 - side]);
  return absorbed || graph->context->error ? absorbed : node;
}

bool absorb_epilogues(Graph *graph) { return graph_rewrite(graph, absorb_either_side, graph); }
