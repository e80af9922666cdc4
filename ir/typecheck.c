// Each check_* function completes `node`, whose op and tensor operands are set, and interns it.
#include "ir/typecheck.h"

#include <assert.h>
#include <inttypes.h>

#define REFUSE(culprit, ...) (site_fail(site, culprit, __VA_ARGS__), (Node *)NULL)
#define TYPE(node) node_type_text(site->graph, node)
#define SIZE(dim) dim_text(site->graph->arena, dim, &site->graph->open)

static Node *finish(const Site *site, Node *node) {
  if (!shape_within_limits(&node->shape))
    return REFUSE(NULL, "the result is too large: the limits are 2^31 - 1 an axis and 2^52 elements");
  if (site->graph->node_count >= MAX_NODES)
    return REFUSE(NULL, "the graph has more than %d nodes", MAX_NODES);
  return graph_intern(site->graph, node);
}

// A literal must not pass for the result of an op: it would take the next operand's type.
static Node *unchanged(const Site *site, Node *x) { return node_is_literal(x) ? build_cast(site, x, DTYPE_F32) : x; }

static bool check_wide(const Site *site, const Value *argument, const Node *x) {
  return dtype_is_wide(x->dtype) || site_fail(site, argument, "%s needs a cast first, such as cast(..., f32)", TYPE(x));
}

DType op_common_dtype(Node *const *operands, int count) {
  DType common = DTYPE_BOOL;
  for (int i = 0; i < count; i++)
    if (!node_is_literal(operands[i]) && operands[i]->dtype != DTYPE_BOOL)
      common = common == DTYPE_BOOL || common == operands[i]->dtype ? operands[i]->dtype : DTYPE_F32;
  return common == DTYPE_BOOL ? DTYPE_F32 : common;
}

static Node *check_map(const Site *site, Node *node, const Value *arguments) {
  unsigned flags = ops[node->op].flags;
  if (flags & CHOOSES && node->operands[0]->dtype != DTYPE_BOOL)
    return REFUSE(&arguments[0], "the condition must be a comparison, not %s", TYPE(node->operands[0]));
  node->shape = (Shape){0};
  for (int i = 0; i < node->operand_count; i++) {
    const Node *operand = node->operands[i];
    if (operand->dtype != DTYPE_BOOL && !check_wide(site, &arguments[i], operand))
      return NULL;
    if (!shape_broadcast(&node->shape, &operand->shape, &node->shape))
      return REFUSE(&arguments[i], "shapes %s and %s do not broadcast",
                    shape_text(site->graph->arena, &node->shape, &site->graph->open),
                    shape_text(site->graph->arena, &operand->shape, &site->graph->open));
  }
  node->dtype = flags & COMPARES ? DTYPE_BOOL : op_common_dtype(node->operands, node->operand_count);
  return finish(site, node);
}

static Node *check_cast(const Site *site, Node *node, const Value *arguments) {
  Node *x = node->operands[0];
  bool saturate;
  if (!expect_dtype(site, &arguments[1], &node->dtype) || !expect_bool(site, &arguments[2], &saturate))
    return NULL;
  node->attributes.saturate = saturate || !dtype_is_fp8(node->dtype);
  bool clips_infinity = node->dtype == DTYPE_E5M2 && saturate;
  if (node->dtype == x->dtype && !clips_infinity && !node_is_literal(x))
    return x;
  if (node->dtype == DTYPE_BOOL)
    return build_binary(site, OP_NE, build_cast(site, x, DTYPE_F32), graph_literal(site->graph, 0));
  return finish(site, node);
}

static Node *check_fold(const Site *site, Node *node, const Value *arguments) {
  const Node *x = node->operands[0];
  Attributes *attributes = &node->attributes;
  if (!check_wide(site, &arguments[0], x) || !expect_axes(site, &arguments[1], x, &attributes->axes) ||
      !expect_bool(site, &arguments[2], &attributes->keepdims))
    return NULL;
  node->shape.rank = 0;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    bool reduced = attributes->axes >> axis & 1;
    if (!reduced || attributes->keepdims)
      node->shape.dims[node->shape.rank++] = reduced ? dim_fixed(1) : x->shape.dims[axis];
  }
  return finish(site, node);
}

static Node *check_broadcast(const Site *site, Node *node, const Value *arguments) {
  Node *x = node->operands[0];
  Shape both;
  if (!expect_shape(site, &arguments[1], &node->shape, NULL))
    return NULL;
  if (!shape_broadcast(&x->shape, &node->shape, &both) || !shape_equal(&both, &node->shape))
    return REFUSE(&arguments[1], "%s does not broadcast to %s", TYPE(x), value_text(site->graph, &arguments[1]));
  return node_same_type(node, x) ? unchanged(site, x) : finish(site, node);
}

static Node *check_reshape(const Site *site, Node *node, const Value *arguments) {
  Node *x = node->operands[0];
  int inferred;
  if (!expect_shape(site, &arguments[1], &node->shape, &inferred))
    return NULL;
  bool fits = inferred >= 0 ? dim_divide(node_elements(x), node_elements(node), &node->shape.dims[inferred])
                            : dim_equal(node_elements(x), node_elements(node));
  if (!fits)
    return REFUSE(&arguments[1], "%s has %s elements, which do not make %s", TYPE(x), SIZE(node_elements(x)),
                  value_text(site->graph, &arguments[1]));
  return node_same_type(node, x) ? unchanged(site, x) : finish(site, node);
}

static Node *check_transpose(const Site *site, Node *node, const Value *arguments) {
  const Node *x = node->operands[0];
  int rank = x->shape.rank;
  if (rank < 2)
    return REFUSE(&arguments[0], "%s has fewer than two axes", TYPE(x));
  node->shape.dims[rank - 1] = x->shape.dims[rank - 2];
  node->shape.dims[rank - 2] = x->shape.dims[rank - 1];
  return finish(site, node);
}

static Node *check_slice(const Site *site, Node *node, const Value *arguments) {
  Node *x = node->operands[0];
  int axis;
  int64_t start, stop;
  if (!expect_axis(site, &arguments[1], x, &axis))
    return NULL;
  Dim size = x->shape.dims[axis];
  if (!dim_is_fixed(size))
    return REFUSE(&arguments[1], "axis %d of %s is open and cannot be sliced; fix it with -D", axis, TYPE(x));
  if (!expect_integer(site, &arguments[2], &start) || !expect_integer(site, &arguments[3], &stop))
    return NULL;
  start += start < 0 ? size.factor : 0;
  stop += stop < 0 ? size.factor : 0;
  if (start < 0 || start > stop || stop > size.factor)
    return REFUSE(&arguments[start < 0 || start > size.factor ? 2 : 3], "%s to %s is not a range in axis %d of %s",
                  value_text(site->graph, &arguments[2]), value_text(site->graph, &arguments[3]), axis, TYPE(x));
  node->attributes.axis = axis;
  node->attributes.start = start;
  node->shape.dims[axis] = dim_fixed(stop - start);
  return node_same_type(node, x) ? x : finish(site, node);
}

static bool promote_pair(const Site *site, Node *node, const Value *arguments) {
  if (node->operands[0]->dtype == node->operands[1]->dtype)
    return true;
  node->dtype = DTYPE_F32;
  for (int i = 0; i < 2; i++)
    if (!check_wide(site, &arguments[i], node->operands[i]) ||
        !(node->operands[i] = build_cast(site, node->operands[i], DTYPE_F32)))
      return false;
  return true;
}

static Node *check_concat(const Site *site, Node *node, const Value *arguments) {
  const Node *a = node->operands[0], *b = node->operands[1];
  assert(b);
  int axis;
  if (!expect_axis(site, &arguments[2], a, &axis) || !promote_pair(site, node, arguments))
    return NULL;
  node->attributes.axis = axis;
  node->shape.dims[axis] = b->shape.dims[axis];
  if (!shape_equal(&node->shape, &b->shape))
    return REFUSE(&arguments[1], "%s and %s differ outside axis %d", TYPE(a), TYPE(b), axis);
  if (!dim_add(a->shape.dims[axis], b->shape.dims[axis], &node->shape.dims[axis]))
    return REFUSE(&arguments[1], "%s + %s is not a product of dimensions; fix them with -D", SIZE(a->shape.dims[axis]),
                  SIZE(b->shape.dims[axis]));
  for (int i = 0; i < 2; i++)
    if (node_same_type(node, node->operands[i]))
      return node->operands[i];
  return finish(site, node);
}

// a is [..., K]. b is a matrix with K on `inner_axis`.
static bool check_product_shape(const Site *site, Node *node, const Value *arguments, int inner_axis) {
  const Node *a = node->operands[0], *b = node->operands[1];
  assert(b);
  if (a->shape.rank < 1 || b->shape.rank != 2 || !dim_equal(shape_columns(&a->shape), b->shape.dims[inner_axis]))
    return site_fail(site, &arguments[a->shape.rank >= 1], "expected [..., K] and %s, not %s and %s",
                     inner_axis ? "[N, K]" : "[K, N]", TYPE(a), TYPE(b));
  node->shape.dims[a->shape.rank - 1] = b->shape.dims[1 - inner_axis];
  return true;
}

static Node *check_matmul(const Site *site, Node *node, const Value *arguments) {
  if (!check_wide(site, &arguments[0], node->operands[0]) || !check_product_shape(site, node, arguments, 0) ||
      !promote_pair(site, node, arguments))
    return NULL;
  if (!value_is_word(&arguments[2], "none") && !expect_dtype(site, &arguments[2], &node->dtype))
    return NULL;
  if (!dtype_holds(node->dtype, node->operands[0]->dtype))
    return REFUSE(&arguments[2], "the result must be f32 or have the operands' type");
  return finish(site, node);
}

// Scales become f32, and single values become scalars.
static Node *check_scale(const Site *site, const Value *argument, Node *scale, const Node *matrix) {
  Shape per_row = matrix->shape;
  per_row.dims[per_row.rank - 1] = dim_fixed(1);
  if (node_is_literal(scale))
    return scale;
  if (!check_wide(site, argument, scale))
    return NULL;
  if (dim_is(node_elements(scale), 1))
    scale = build_shaped(site, OP_RESHAPE, scale, &(Shape){0});
  else if (!shape_equal(&scale->shape, &per_row))
    return REFUSE(argument, "a scale for %s is [] or %s, not %s", TYPE(matrix),
                  shape_text(site->graph->arena, &per_row, &site->graph->open), TYPE(scale));
  return build_cast(site, scale, DTYPE_F32);
}

static Node *check_scaled_matmul(const Site *site, Node *node, const Value *arguments) {
  assert(node->operands[1] && node->operands[2] && node->operands[3]);
  int64_t block;
  for (int i = 0; i < 2; i++)
    if (!dtype_is_fp8(node->operands[i]->dtype))
      return REFUSE(&arguments[i], "expected an FP8 tensor, not %s", TYPE(node->operands[i]));
  if (!check_product_shape(site, node, arguments, 1) || !expect_dtype(site, &arguments[4], &node->dtype) ||
      !expect_bool(site, &arguments[5], &node->attributes.fast_accum) || !expect_integer(site, &arguments[6], &block))
    return NULL;
  if (!dtype_is_wide(node->dtype))
    return REFUSE(&arguments[4], "the result must be f32, f16 or bf16");
  if (block)
    return REFUSE(&arguments[6], "block scales are not supported yet");
  for (int i = 2; i < 4; i++)
    if (!(node->operands[i] = check_scale(site, &arguments[i], node->operands[i], node->operands[i - 2])))
      return NULL;
  return finish(site, node);
}

static int tensor_parameter_count(Op op) {
  if (ops[op].class == CLASS_MAP)
    return op_parameter_count(op);
  return op == OP_SCALED_MATMUL ? 4 : op == OP_MATMUL || op == OP_CONCAT ? 2 : 1;
}

Node *op_apply(const Site *site, Op op, const Value *arguments) {
  assert(ops[op].class != CLASS_LEAF);
  Node node = {.op = op, .operand_count = tensor_parameter_count(op), .where = site->where};
  for (int i = 0; i < node.operand_count; i++)
    if (!(node.operands[i] = expect_tensor(site, &arguments[i])))
      return NULL;
  assert(node.operands[0]);
  node.dtype = node.operands[0]->dtype;
  node.shape = node.operands[0]->shape;
  if (ops[op].class == CLASS_MAP)
    return check_map(site, &node, arguments);
  if (ops[op].class == CLASS_FOLD)
    return check_fold(site, &node, arguments);
  switch (op) {
  case OP_CAST: return check_cast(site, &node, arguments);
  case OP_BROADCAST: return check_broadcast(site, &node, arguments);
  case OP_RESHAPE: return check_reshape(site, &node, arguments);
  case OP_TRANSPOSE: return check_transpose(site, &node, arguments);
  case OP_SLICE: return check_slice(site, &node, arguments);
  case OP_CONCAT: return check_concat(site, &node, arguments);
  case OP_MATMUL: return check_matmul(site, &node, arguments);
  case OP_SCALED_MATMUL: return check_scaled_matmul(site, &node, arguments);
  default: return finish(site, &node);
  }
}

static Value axis_value(int axis, int rank) { return value_integer(axis == rank - 1 ? -1 : axis); }

static Value axes_value(Arena *arena, unsigned axes, int rank) {
  Value items[MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < rank; axis++)
    if (axes >> axis & 1)
      items[count++] = axis_value(axis, rank);
  return count == rank ? value_word("all") : count == 1 ? items[0] : value_list(arena, items, count);
}

void op_arguments(const Graph *graph, const Node *node, Value arguments[MAX_PARAMETERS]) {
  const Attributes *attributes = &node->attributes;
  Value *next = arguments;
  for (int i = 0; i < node->operand_count; i++)
    *next++ = value_tensor(node->operands[i]);
  if (node_class(node) == CLASS_FOLD) {
    next[0] = axes_value(graph->arena, attributes->axes, node->operands[0]->shape.rank);
    next[1] = value_bool(attributes->keepdims);
  } else if (node->op == OP_CAST) {
    next[0] = value_dtype(node->dtype);
    next[1] = value_bool(attributes->saturate);
  } else if (node->op == OP_RESHAPE || node->op == OP_BROADCAST) {
    next[0] = value_shape(graph->arena, &node->shape);
  } else if (node->op == OP_SLICE || node->op == OP_CONCAT) {
    next[0] = axis_value(attributes->axis, node->shape.rank);
    next[1] = value_integer(attributes->start);
    next[2] = value_integer(attributes->start + node->shape.dims[attributes->axis].factor);
  } else if (node->op == OP_MATMUL) {
    next[0] = node->dtype == node->operands[0]->dtype ? value_word("none") : value_dtype(node->dtype);
  } else if (node->op == OP_SCALED_MATMUL) {
    next[0] = value_dtype(node->dtype);
    next[1] = value_bool(attributes->fast_accum);
    next[2] = value_integer(0);
  }
}

Node *build_unary(const Site *site, Op op, Node *x) { return op_apply(site, op, (Value[]){value_tensor(x)}); }

Node *build_binary(const Site *site, Op op, Node *a, Node *b) {
  return op_apply(site, op, (Value[]){value_tensor(a), value_tensor(b)});
}

Node *build_cast(const Site *site, Node *x, DType dtype) {
  return op_apply(site, OP_CAST, (Value[]){value_tensor(x), value_dtype(dtype), value_bool(true)});
}

Node *build_shaped(const Site *site, Op reshape_or_broadcast, Node *x, const Shape *shape) {
  return op_apply(site, reshape_or_broadcast, (Value[]){value_tensor(x), value_shape(site->graph->arena, shape)});
}
