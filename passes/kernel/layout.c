#include "passes/kernel/layout.h"

static bool is_flat(const Builder *builder, const Node *node, Access access) {
  bool dense = dim_equal(access.width, builder->body.domain.columns) && !access_is_mapped(access) &&
               node->op != OP_SCATTER_ROWS &&
               !builder->boundaries->storage.pad_columns[builder_holder(builder, node)->id];
  return access.span == SPAN_SCALAR || (access.span == SPAN_FULL && dense);
}

// Each warp of an epilogue sees only a small patch of a tile.
static const char *epilogue_obstacle(const Builder *builder) {
  const Body *body = &builder->body;
  if (builder->needs_whole_rows)
    return "it needs whole rows, and a GEMM makes its result in tiles";
  if (body->batches.factor || body_count_terms(body, TERM_GROUP_FOLD, SPAN_FULL))
    return "it folds parts of the result that do not line up with the GEMM's tiles";
  if (body_needs_square_tiles(body))
    return "it takes scales from 128 rows, which is more than the epilogue's warps can hold";

  return body_widest_transpose(body) > (body_has_blocks(body) ? 1 : 2)
             ? "its transposed copy would not fit beside the GEMM's tiles"
             : NULL;
}

// Transposed tiles and blocks of scales are counted from the domain's first row, not from a batch's.
static bool suits_batches(const Body *body) {
  bool tiles_fit = body_rows_in_a_batch(body).factor % BLOCK_SIZE == 0 && body->domain.columns.factor >= BLOCK_SIZE;
  return !body_needs_square_tiles(body) && !body_count_writes(body, WRITE_BLOCK_SCALES, SPAN_FULL) &&
         (tiles_fit || !body_widest_transpose(body));
}

Layout layout_choose(Builder *builder) {
  const Body *body = &builder->body;
  if (body->products.count) {
    builder->body.refusal = epilogue_obstacle(builder);
    return LAYOUT_TILES;
  }
  if (body->batches.factor && !suits_batches(body))
    builder_refuse(builder, "one folds runs of rows that do not line up with the other's tiles");
  bool transposes = body_count_writes(body, WRITE_TRANSPOSED, SPAN_FULL);
  int column_folds = body_count_writes(body, WRITE_FOLDED, SPAN_COLUMN);
  if (body_has_blocks(body) && !builder->needs_whole_rows)
    return LAYOUT_TILES;
  if (builder->needs_whole_rows) {
    if (body_needs_square_tiles(body))
      builder_refuse(builder, "a block cannot both hold whole rows and take scales from 128 of them");
    else if (transposes)
      builder_refuse(builder, "a block cannot both hold whole rows and write a transposed tile");
    else if (body->experts && column_folds)
      builder_refuse(builder, "a block of an expert's whole rows has too few of them to fold its columns");
    else if (!domain_holds_rows(body->domain) || column_folds * body->domain.columns.factor > LONGEST_HELD_ROW)
      builder_refuse(builder, "the rows are too long to hold in registers");
    return LAYOUT_ROWS;
  }
  if (body_count_writes(body, WRITE_FOLDED, SPAN_ROW) && domain_holds_rows(body->domain) && !transposes &&
      !column_folds)
    return LAYOUT_ROWS;
  bool flat = !transposes && !domain_elements(body->domain, SPAN_FULL).routing;
  EACH (term, body->terms)
    flat = flat && (*term)->kind != TERM_CONCAT &&
           ((*term)->kind == TERM_COMPUTE || (*term)->kind == TERM_SHORT_FOLD ||
            is_flat(builder, (*term)->node, (*term)->access));
  EACH (write, body->writes)
    flat = flat && is_flat(builder, write->node, write->access);
  return flat ? LAYOUT_FLAT : LAYOUT_TILES;
}
