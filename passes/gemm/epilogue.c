// Written in C, not as rules, because it looks through any number of reshapes on both sides of the add.
#include "passes/gemm/epilogue.h"

#include <assert.h>

#include "ir/graph/remark.h"
#include "ir/typecheck/typecheck.h"
#include "passes/gemm/gemm.h"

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

static bool is_vector_for(const Node *gemm, const Node *other) {
  return shape_equal(&other->shape, &(Shape){1, {shape_columns(&gemm->shape)}});
}

static const char *obstacle(Node *gemm, const Node *sum, const Node *product, const Node *other) {
  if (!node_same_type(product, sum) || other->dtype != sum->dtype)
    return "the sum has another type or shape";
  if (node_addend(gemm))
    return "the GEMM already adds a tensor";
  if (gemm_describe(gemm).pad_result)
    return "the GEMM's result is padded";
  if (!is_vector_for(gemm, other) && node_same_type(other, sum))
    return !is_in_memory(other)                  ? "the other term would have to be written out first"
           : gemm_describe(gemm).pad_result_rows ? "the GEMM's result is padded"
                                                 : NULL;
  if (!is_vector_for(gemm, other))
    return "the other term is neither a bias nor of the result's shape";
  if (gemm->op == OP_MATMUL ? sum->dtype != gemm->operands[0]->dtype : sum->dtype == DTYPE_F32)
    return "cuBLASLt takes no bias of this type";
  return node_bias(gemm) ? "the GEMM already has a bias" : NULL;
}

static Node *absorb(Graph *graph, Node *sum, Node *gemm, Node *other) {
  bool is_addend = !is_vector_for(gemm, other);
  remark(graph, (Remark){REMARK_APPLIED, "gemm-epilogue", sum->where, .bytes = node_bytes(sum)},
         "the GEMM adds this %s", is_addend ? "tensor" : "bias");
  Site site = {.graph = graph, .where = gemm->where};
  Value arguments[MAX_PARAMETERS];
  op_arguments(graph, gemm, arguments);
  arguments[gemm->op == OP_MATMUL ? 2 : 4] = value_dtype(sum->dtype);
  arguments[op_parameter_count(gemm->op) - (is_addend ? 1 : 2)] =
      value_tensor(is_addend ? build_shaped(&site, OP_RESHAPE, other, &gemm->shape) : other);
  return build_shaped(&site, OP_RESHAPE, op_apply(&site, gemm->op, arguments), &sum->shape);
}

typedef struct {
  Graph *graph;
  bool takes_fp8;
} Absorber;

static Node *absorb_either_side(void *state, Node *node) {
  const Absorber *absorber = state;
  Graph *graph = absorber->graph;
  const char *reason = NULL;
  for (int side = 1; side >= 0 && node->op == OP_ADD; side--) {
    Node *product = node->operands[side], *other = node->operands[1 - side], *gemm = sole_gemm_under(graph, product);
    assert(other);
    if (gemm && !gemm->experts && (gemm->op == OP_MATMUL || absorber->takes_fp8) &&
        !(reason = obstacle(gemm, node, product, other)))
      return absorb(graph, node, gemm, other);
  }
  if (reason)
    remark(graph, (Remark){REMARK_MISSED, "gemm-epilogue", node->where, .bytes = node_bytes(node)},
           "a kernel does this add: %s", reason);
  return node;
}

bool absorb_epilogues(Graph *graph, bool takes_fp8) {
  return graph_rewrite(graph, absorb_either_side, &(Absorber){graph, takes_fp8});
}
