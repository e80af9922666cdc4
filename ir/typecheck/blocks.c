#include "ir/typecheck/blocks.h"

static bool expect_block(const Site *site, const Value *value, const Shape *shape, int block[2]) {
  bool valid = value->kind == VALUE_LIST && value->count == 2;
  for (int i = 0; valid && i < 2; i++) {
    const Value *size = &value->items[i];
    valid = size->kind == VALUE_SIZE && (dim_is(size->size, 1) || dim_is(size->size, BLOCK_SIZE));
    block[i] = valid ? (int)size->size.factor : 0;
  }
  if (!valid || block[0] * block[1] == 1)
    return site_fail(site, value, "a block is [1, 128], [128, 1] or [128, 128], not %s",
                     value_text(site->graph, value));
  return shape->rank == 2 || (shape->rank && block[0] == 1) ||
         site_fail(site, value, "these blocks need a matrix, not %s",
                   shape_text(site->graph->arena, shape, &site->graph->open));
}

static Node *check_repeat_blocks(const Site *site, Node *node, const Value *arguments) {
  const int *block = node->attributes.block;
  Shape compact = node->shape;
  for (int i = 0; i < 2; i++) {
    Dim *size = block[i] > 1 ? &compact.dims[compact.rank - 2 + i] : NULL;
    if (size && !dim_is_fixed(*size))
      return REFUSE(&arguments[2], "%s is open, so its blocks cannot be counted; fix it with -D", SIZE_TEXT(*size));
    if (size)
      size->factor = (size->factor + BLOCK_SIZE - 1) / BLOCK_SIZE;
  }
  if (shape_equal(&compact, &node->operands[0]->shape))
    return check_and_intern(site, node);
  Arena *arena = site->graph->arena;
  return REFUSE(&arguments[0], "a scale for each %d x %d block of %s is %s, not %s", block[0], block[1],
                shape_text(arena, &node->shape, &site->graph->open), shape_text(arena, &compact, &site->graph->open),
                TYPE_TEXT(node->operands[0]));
}

static Node *check_blockwise(const Site *site, Node *node, const Value *arguments) {
  bool repeats = node->op == OP_REPEAT_BLOCKS;
  if (!check_wide(site, &arguments[0], node->operands[0]) ||
      (repeats && !expect_shape(site, &arguments[2], &node->shape, NULL)) ||
      !expect_block(site, &arguments[1], &node->shape, node->attributes.block))
    return NULL;
  if (node->op == OP_BLOCK_SCALES && (node->dtype != DTYPE_F32 || node->attributes.block[1] == 1))
    return REFUSE(&arguments[0], "a GEMM takes f32 scales, for blocks of [1, 128] or [128, 128]");
  return repeats ? check_repeat_blocks(site, node, arguments) : check_and_intern(site, node);
}

Node *apply_blockwise_op(const Site *site, Op op, const Value *arguments) {
  Node node;
  return check_operands(site, op, arguments, &node) ? check_blockwise(site, &node, arguments) : NULL;
}

Node *build_block_scales(const Site *site, const Value *compact, int block_rows, const Shape *shape) {
  Arena *arena = site->graph->arena;
  Value block = value_list(arena, (Value[]){value_integer(block_rows), value_integer(BLOCK_SIZE)}, 2);
  Node *repeated = apply_blockwise_op(site, OP_REPEAT_BLOCKS, (Value[]){*compact, block, value_shape(arena, shape)});
  return apply_blockwise_op(site, OP_BLOCK_SCALES,
                            (Value[]){value_tensor(build_cast(site, repeated, DTYPE_F32)), block});
}
