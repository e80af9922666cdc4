#include "ir/typecheck/matrix.h"

#include <assert.h>

#include "ir/typecheck/blocks.h"

// Experts' GEMMs are grouped along one axis: the rows of the result, or the axis that is summed over.
static bool check_grouping(const Site *site, const Node *node) {
  const Node *a = node->operands[0];
  bool has_experts = false;
  for (int i = 0; i < node->operand_count; i++)
    has_experts |= node->operands[i]->experts != 0;
  Dim rows = shape_rows(&a->shape), grouped = rows.routing ? rows : shape_columns(&a->shape);
  return !has_experts || (grouped.routing && grouped.factor == 1 && !shape_columns(&node->shape).routing) ||
         site_fail(site, NULL, "an expert's rows must be the rows or the columns of its GEMM's first operand");
}

// a is [..., K]. b is a matrix with K on `inner_axis`.
static bool check_product_shape(const Site *site, Node *node, const Value *arguments, int inner_axis) {
  const Node *a = node->operands[0], *b = node->operands[1];
  assert(b);
  if (a->shape.rank < 1 || b->shape.rank != 2 || !dim_equal(shape_columns(&a->shape), b->shape.dims[inner_axis]))
    return site_fail(site, &arguments[a->shape.rank >= 1], "expected [..., K] and %s, not %s and %s",
                     inner_axis ? "[N, K]" : "[K, N]", TYPE_TEXT(a), TYPE_TEXT(b));
  node->shape.dims[a->shape.rank - 1] = b->shape.dims[1 - inner_axis];
  return true;
}

// The optional bias and addend join the f32 product before it is rounded.
static Node *check_epilogue(const Site *site, Node *node, const Value *arguments) {
  Node wanted[] = {{.dtype = node->dtype, .shape = {1, {shape_columns(&node->shape)}}}, *node};
  bool *present[] = {&node->attributes.has_bias, &node->attributes.has_addend};
  for (int i = 0; i < COUNT_OF(wanted); i++) {
    if (!(*present[i] = !value_is_word(&arguments[i], "none")))
      continue;
    const Node *operand = node->operands[node->operand_count++] = expect_tensor(site, &arguments[i]);
    if (!operand || !check_plain_layout(site, &arguments[i], operand))
      return NULL;
    if (!node_same_type(operand, &wanted[i]))
      return REFUSE(&arguments[i], "expected %s, not %s", TYPE_TEXT(&wanted[i]), TYPE_TEXT(operand));
  }
  return check_grouping(site, node) ? check_and_intern(site, node) : NULL;
}

static Node *check_matmul(const Site *site, Node *node, const Value *arguments) {
  if (!check_wide(site, &arguments[0], node->operands[0]) || !check_product_shape(site, node, arguments, 0) ||
      !promote_pair(site, node, arguments))
    return NULL;
  if (!value_is_word(&arguments[2], "none") && !expect_dtype(site, &arguments[2], &node->dtype))
    return NULL;
  if (!dtype_holds(node->dtype, node->operands[0]->dtype))
    return REFUSE(&arguments[2], "the result must be f32 or have the operands' type");
  return check_epilogue(site, node, &arguments[3]);
}

// Scales become f32, and single values become scalars.
static Node *check_scale(const Site *site, const Value *argument, Node *scale, const Node *matrix) {
  Shape per_row = shape_per_row(&matrix->shape);
  if (node_is_literal(scale))
    return scale;
  if (!check_wide(site, argument, scale))
    return NULL;
  if (dim_is(node_elements(scale), 1))
    scale = build_shaped(site, OP_RESHAPE, scale, &(Shape){0});
  else if (!shape_equal(&scale->shape, &per_row))
    return REFUSE(argument, "a scale for %s is [] or %s, not %s", TYPE_TEXT(matrix),
                  shape_text(site->graph->arena, &per_row, &site->graph->open), TYPE_TEXT(scale));
  return build_cast(site, scale, DTYPE_F32);
}

static bool check_block_scales(const Site *site, Node *node, const Value *arguments) {
  for (int i = 0; i < 2; i++) {
    const Node *scales = node_block_scales(node->operands[i + 2]), *matrix = node->operands[i];
    if (!scales || !shape_equal(&scales->shape, &matrix->shape))
      return site_fail(site, &arguments[i + 2], "expected block_scales of the shape of %s", TYPE_TEXT(matrix));
    if (i == 0 && scales->attributes.block[0] != 1)
      return site_fail(site, &arguments[2], "the first operand's blocks must be [1, 128]");
  }
  node->attributes.fast_accum = false; // Each block's sum is scaled before it joins the total.
  return true;
}

static Node *check_scaled_matmul(const Site *site, Node *node, const Value *arguments) {
  assert(node->operands[1] && node->operands[2] && node->operands[3]);
  int64_t block;
  for (int i = 0; i < 2; i++)
    if (!dtype_is_fp8(node->operands[i]->dtype))
      return REFUSE(&arguments[i], "expected an FP8 tensor, not %s", TYPE_TEXT(node->operands[i]));
  if (!check_product_shape(site, node, arguments, 1) || !expect_dtype(site, &arguments[4], &node->dtype) ||
      !expect_bool(site, &arguments[5], &node->attributes.fast_accum) || !expect_integer(site, &arguments[6], &block))
    return NULL;
  if (!dtype_is_wide(node->dtype))
    return REFUSE(&arguments[4], "the result must be f32, f16 or bf16");
  if (block && block != BLOCK_SIZE)
    return REFUSE(&arguments[6], "block is 0 or 128");
  for (int i = 2; block && i < 4; i++)
    if (!(node->operands[i] =
              build_block_scales(site, &arguments[i], i == 2 ? 1 : BLOCK_SIZE, &node->operands[i - 2]->shape)))
      return NULL;
  if (node_block_scales(node->operands[2]) || node_block_scales(node->operands[3]))
    return check_block_scales(site, node, arguments) ? check_epilogue(site, node, &arguments[7]) : NULL;
  for (int i = 2; i < 4; i++)
    if (!(node->operands[i] = check_scale(site, &arguments[i], node->operands[i], node->operands[i - 2])))
      return NULL;
  return check_epilogue(site, node, &arguments[7]);
}

Node *apply_matrix_op(const Site *site, Op op, const Value *arguments) {
  Node node;
  if (!check_operands(site, op, arguments, &node))
    return NULL;
  return op == OP_MATMUL ? check_matmul(site, &node, arguments) : check_scaled_matmul(site, &node, arguments);
}
