#include "ir/typecheck/basic.h"

#include <assert.h>

// The result of an op that changes nothing. A literal becomes f32, or it would take the type of whatever it meets next.
static Node *unchanged(const Site *site, Node *x) { return node_is_literal(x) ? build_cast(site, x, DTYPE_F32) : x; }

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
    return REFUSE(&arguments[0], "the condition must be a comparison, not %s", TYPE_TEXT(node->operands[0]));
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
  return check_and_intern(site, node);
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
  // Kernels and probes then see only floats going into an FP8 cast.
  if (x->dtype == DTYPE_I32 && dtype_is_fp8(node->dtype) && !(node->operands[0] = build_cast(site, x, DTYPE_F32)))
    return NULL;
  if (node->dtype == DTYPE_BOOL)
    return build_binary(site, OP_NE, build_cast(site, x, DTYPE_F32), graph_literal(site->graph, 0));
  return check_and_intern(site, node);
}

static bool check_guard(const Site *site, Node *node, const Value *argument) {
  const Node *x = node->operands[0], *guard = node->operands[node->operand_count++] = expect_tensor(site, argument);
  if (guard && (guard->dtype != DTYPE_BOOL || guard->shape.rank))
    return site_fail(site, argument, "only_if must be one comparison, not %s", TYPE_TEXT(guard));
  bool whole_amax = node->op == OP_MAX && node_is_magnitude(x) && node->attributes.axes + 1 == 1U << x->shape.rank;
  return guard && (whole_amax || site_fail(site, argument, "only_if works only in max(abs(x)) over all axes"));
}

static Node *check_fold(const Site *site, Node *node, const Value *arguments) {
  const Node *x = node->operands[0];
  Attributes *attributes = &node->attributes;
  if (!check_wide(site, &arguments[0], x) || !expect_axes(site, &arguments[1], x, &attributes->axes) ||
      !expect_bool(site, &arguments[2], &attributes->keepdims))
    return NULL;
  if (!value_is_word(&arguments[3], "none") && !check_guard(site, node, &arguments[3]))
    return NULL;
  node->shape.rank = 0;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    bool reduced = attributes->axes >> axis & 1;
    if (!reduced || attributes->keepdims)
      node->shape.dims[node->shape.rank++] = reduced ? dim_fixed(1) : x->shape.dims[axis];
  }
  return check_and_intern(site, node);
}

static Node *check_broadcast(const Site *site, Node *node, const Value *arguments) {
  Node *x = node->operands[0];
  Shape both;
  if (!expect_shape(site, &arguments[1], &node->shape, NULL))
    return NULL;
  if (!shape_broadcast(&x->shape, &node->shape, &both) || !shape_equal(&both, &node->shape))
    return REFUSE(&arguments[1], "%s does not broadcast to %s", TYPE_TEXT(x), value_text(site->graph, &arguments[1]));
  return node_same_type(node, x) ? unchanged(site, x) : check_and_intern(site, node);
}

static Node *check_reshape(const Site *site, Node *node, const Value *arguments) {
  Node *x = node->operands[0];
  int inferred;
  if (!expect_shape(site, &arguments[1], &node->shape, &inferred))
    return NULL;
  bool fits = inferred >= 0 ? dim_divide(node_elements(x), node_elements(node), &node->shape.dims[inferred])
                            : dim_equal(node_elements(x), node_elements(node));
  if (!fits)
    return REFUSE(&arguments[1], "%s has %s elements, which do not make %s", TYPE_TEXT(x), SIZE_TEXT(node_elements(x)),
                  value_text(site->graph, &arguments[1]));
  return node_same_type(node, x) ? unchanged(site, x) : check_and_intern(site, node);
}

static Node *check_transpose(const Site *site, Node *node, const Value *arguments) {
  const Node *x = node->operands[0];
  int rank = x->shape.rank;
  if (rank < 2)
    return REFUSE(&arguments[0], "%s has fewer than two axes", TYPE_TEXT(x));
  node->shape.dims[rank - 1] = x->shape.dims[rank - 2];
  node->shape.dims[rank - 2] = x->shape.dims[rank - 1];
  return check_and_intern(site, node);
}

// An open axis can be sliced only at a multiple of its open names: 2 * M at M, say, where a concat joined it.
static bool expect_bound(const Site *site, const Value *argument, const Node *x, int axis, Dim *bound) {
  Dim size = x->shape.dims[axis];
  if (!expect_size(site, argument, bound))
    return false;
  if (bound->factor && (bound->powers != size.powers || bound->routing != size.routing))
    return dim_is_fixed(size) ? site_fail(site, argument, "expected a fixed number, not %s", SIZE_TEXT(*bound))
                              : site_fail(site, argument, "axis %d of %s is open and cannot be sliced; fix it with -D",
                                          axis, TYPE_TEXT(x));
  return bound->factor >= 0 || dim_add(*bound, size, bound);
}

static Node *check_slice(const Site *site, Node *node, const Value *arguments) {
  Node *x = node->operands[0];
  int axis;
  Dim start, stop;
  if (!expect_axis(site, &arguments[1], x, &axis) || !expect_bound(site, &arguments[2], x, axis, &start) ||
      !expect_bound(site, &arguments[3], x, axis, &stop))
    return NULL;
  int64_t size = x->shape.dims[axis].factor;
  if (start.factor < 0 || start.factor > stop.factor || stop.factor > size)
    return REFUSE(&arguments[start.factor < 0 || start.factor > size ? 2 : 3],
                  "%s to %s is not a range in axis %d of %s", value_text(site->graph, &arguments[2]),
                  value_text(site->graph, &arguments[3]), axis, TYPE_TEXT(x));
  node->attributes.axis = axis;
  node->attributes.start = start;
  dim_add(stop, dim_negate(start), &node->shape.dims[axis]);
  return node_same_type(node, x) ? x : check_and_intern(site, node);
}

static Node *check_shift_in(const Site *site, Node *node, const Value *arguments) {
  const Node *x = node->operands[0], *first = node->operands[1];
  assert(first);
  if (x->shape.rank != 1 || !dim_is_fixed(node_elements(x)) || node_elements(x).factor < 2 || x->dtype != DTYPE_F32)
    return REFUSE(&arguments[0], "expected an f32 vector of two or more values, not %s", TYPE_TEXT(x));
  if (first->shape.rank || first->dtype != DTYPE_F32)
    return REFUSE(&arguments[1], "expected f32[], not %s", TYPE_TEXT(first));
  return check_and_intern(site, node);
}

bool promote_pair(const Site *site, Node *node, const Value *arguments) {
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
    return REFUSE(&arguments[1], "%s and %s differ outside axis %d", TYPE_TEXT(a), TYPE_TEXT(b), axis);
  if (!dim_add(a->shape.dims[axis], b->shape.dims[axis], &node->shape.dims[axis]))
    return REFUSE(&arguments[1], "%s + %s is not a product of dimensions; fix them with -D",
                  SIZE_TEXT(a->shape.dims[axis]), SIZE_TEXT(b->shape.dims[axis]));
  for (int i = 0; i < 2; i++)
    if (node_same_type(node, node->operands[i]))
      return graph_hide_magnitude(site->graph, node->operands[i]);
  return check_and_intern(site, node);
}

Node *apply_basic_op(const Site *site, Op op, const Value *arguments) {
  Node node;
  if (!check_operands(site, op, arguments, &node))
    return NULL;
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
  case OP_SHIFT_IN: return check_shift_in(site, &node, arguments);
  default: return check_and_intern(site, &node);
  }
}

Node *build_unary(const Site *site, Op op, Node *x) { return apply_basic_op(site, op, (Value[]){value_tensor(x)}); }

Node *build_binary(const Site *site, Op op, Node *a, Node *b) {
  return apply_basic_op(site, op, (Value[]){value_tensor(a), value_tensor(b)});
}

Node *build_cast(const Site *site, Node *x, DType dtype) {
  return apply_basic_op(site, OP_CAST, (Value[]){value_tensor(x), value_dtype(dtype), value_bool(true)});
}

Node *build_shaped(const Site *site, Op reshape_or_broadcast, Node *x, const Shape *shape) {
  return apply_basic_op(site, reshape_or_broadcast, (Value[]){value_tensor(x), value_shape(site->graph->arena, shape)});
}
