#include "passes/kernel/terms.h"

#include <assert.h>

#include "passes/gemm/tiling.h"

enum {
  DEEPEST_TREE = 1024,
  // Each view may need its operand at another access, so a nest of them could multiply the terms without end.
  MOST_MAPS = 4,
  MOST_TERMS_BEFORE_MAP = 200,
  LONGEST_REPEATED_FOLD = 4, // Each element that a short fold is broadcast to takes that fold for itself.
};

static Term *indexed_op(Builder *builder, Node *node, Access access) {
  Term term = {TERM_INDEXED_OP, node, access, .span = access.span};
  for (int i = 0; i < (node->op == OP_CONCAT || node_class(node) == CLASS_EXPERTS ? 2 : 1); i++)
    term.sources[i] = builder_stored(builder, node->operands[i]);
  if (node->op == OP_SHIFT_IN && (term.operands[0] = term_for(builder, node->operands[1], scalar_access)))
    term.span |= term.operands[0]->span;
  return builder_add(builder, term);
}

static Term *indexed_load(Builder *builder, Node *node, Access access, const Shape *shape) {
  Term *known = builder_find(builder, node, access, shape);
  return known ? known
               : builder_add(builder, (Term){TERM_INDEXED_LOAD, node, access, .span = access.span,
                                             .sources = {builder_stored(builder, node)}, .shape = shape});
}

static bool walks_last_axis(Access access, const Node *node) {
  return access.span & SPAN_COLUMN && dim_equal(access.width, shape_columns(&node->shape));
}

// `source` holds the node. They differ only if one is a stack, and the other an expert's part of it.
static Term *load(Builder *builder, Node *node, Node *source, Access access) {
  if (builder->boundaries->storage.pad_columns[source->id] && !walks_last_axis(access, source))
    return builder_add(builder, (Term){TERM_INDEXED_LOAD, node, access, .span = access.span, .sources = {source},
                                       .shape = &node->shape});
  return builder_add(builder, (Term){TERM_LOAD, node, access, .span = access.span, .sources = {source}});
}

static Term *broadcast_operand(Builder *builder, const Node *user, Node *operand, Access access) {
  const Shape *whole = &user->shape;
  if (dim_equal(node_elements(operand), node_elements(user)))
    return term_for(builder, operand, access);
  if (dim_is(node_elements(operand), 1))
    return term_for(builder, operand, scalar_access);
  Access before = access;
  return access_before_broadcast(builder->arena, &before, whole, &operand->shape)
             ? term_for(builder, operand, before)
             : indexed_load(builder, operand, access, whole);
}

static Term *elementwise(Builder *builder, Node *node, Access access) {
  Term term = {TERM_COMPUTE, node, access, .span = SPAN_SCALAR};
  for (int i = 0; i < node->operand_count; i++) {
    if (!(term.operands[i] = broadcast_operand(builder, node, node->operands[i], access)))
      return NULL;
    term.span |= term.operands[i]->span;
  }
  return node_class(node) == CLASS_IDENTITY ? term.operands[0] : builder_add(builder, term);
}

// The operand that has all of the domain's columns, with `access` changed to suit it; or NULL.
static Node *only_side(const Builder *builder, const Node *concat, Access *access, const Access sides[2]) {
  const AxisMap *map = sides[0].columns;
  if (access->columns || !map || !map->is_outermost || !dim_is_fixed(access->width))
    return NULL;
  int64_t border = sides[0].width.factor;
  int side = access->offset >= border;
  if (!side && access->offset + builder->body.domain.columns.factor > border)
    return NULL;
  access->width = sides[side].width;
  access->offset -= side * border;
  return concat->operands[side];
}

static Term *concat(Builder *builder, Node *node, Access access) {
  Access sides[] = {access, access};
  for (int side = 0; side < 2; side++)
    if (!access_before_concat(builder->arena, &sides[side], node, side))
      return indexed_op(builder, node, access);
  Access within = access;
  Node *only = only_side(builder, node, &within, sides);
  if (only) {
    Term *piece = term_for(builder, only, within);
    return piece ? builder_add(builder, (Term){TERM_CONCAT, node, access, .span = piece->span, .operands = {piece}})
                 : NULL;
  }
  Term term = {TERM_CONCAT, node, access, .span = sides[0].columns == access.columns ? SPAN_ROW : SPAN_COLUMN,
               .first_side = arena_copy(builder->arena, sides, sizeof *sides)};
  for (int side = 0; side < 2; side++) {
    if (!(term.operands[side] = term_for(builder, node->operands[side], sides[side])))
      return NULL;
    term.span |= term.operands[side]->span;
  }
  return builder_add(builder, term);
}

static Term *view(Builder *builder, Node *node, Access access) {
  if (node->op == OP_CONCAT)
    return concat(builder, node, access);
  Access before = access;
  if (node_is_reshape(node) || (node->op == OP_SLICE && access_before_slice(builder->arena, &before, node)))
    return term_for(builder, node->operands[0], before);
  return indexed_op(builder, node, access);
}

static bool walks_rows(Access access, const Node *node) {
  return access.span & SPAN_ROW && dim_equal(access.width, shape_columns(&node->shape));
}

// A gather costs nothing by itself: the tree below it is laid over the rows that it picks.
static Term *across_experts(Builder *builder, Node *node, Access access) {
  if (node_restacks(node))
    return load(builder, node, builder_holder(builder, node->operands[0]), access);
  Node *x = node->operands[1];
  if (node->op == OP_GATHER_ROWS && walks_rows(access, node) && !access_maps_rows(access)) {
    access.gathered = true;
    return term_for(builder, x, access);
  }
  if (node->op == OP_GATHER_ROWS || !walks_rows(access, node))
    return indexed_op(builder, node, access);
  Node *rows = builder_stored(builder, x), *route = builder_holder(builder, node->operands[0]);
  if (builder->boundaries->storage.pad_columns[rows->id] && !walks_last_axis(access, rows))
    return indexed_op(builder, node, access);
  return builder_add(builder, (Term){TERM_LOAD, node, access, .span = access.span, .sources = {rows, route}});
}

static Term *combine(Builder *builder, Node *fold, Term *joined, Term *part) {
  if (!joined || !part)
    return part;
  return builder_add(
      builder, (Term){TERM_COMBINE, fold, part->access, .span = joined->span | part->span, .operands = {joined, part}});
}

static Term *fold_in_place(Builder *builder, Node *fold, Access access) {
  int length = fold_short_length(fold);
  if (!length || access.span != SPAN_FULL || (length > LONGEST_REPEATED_FOLD && access_has(access, MAP_REPEATS)))
    return indexed_op(builder, fold, access);
  Term *joined = NULL;
  for (int index = 0; index < length; index++) {
    Access before = access;
    if (!access_before_fold(builder->arena, &before, fold, index))
      return indexed_op(builder, fold, access);
    joined = combine(builder, fold, joined, term_for(builder, fold->operands[0], before));
  }
  return joined
             ? builder_add(builder, (Term){TERM_SHORT_FOLD, fold, access, .span = joined->span, .operands = {joined}})
             : NULL;
}

Term *term_to_fold(Builder *builder, Node *fold, const Production *production) {
  Dim width;
  int pieces = builder_pieces(builder, production, &width);
  Term *joined = NULL;
  for (int piece = 0; piece < pieces; piece++)
    joined = combine(builder, fold, joined,
                     term_for(builder, production->source, builder_piece(builder, SPAN_FULL, width, piece)));
  return joined ? joined : builder_refuse(builder, "their shapes differ");
}

Term *term_folding_rows(Builder *builder, Node *fold, Term *operand) {
  Term *known = builder_find(builder, fold, row_access, NULL);
  return known ? known
               : builder_add(builder, (Term){TERM_ROW_FOLD, fold, row_access, .span = SPAN_ROW, .operands = {operand}});
}

static Term *group_fold(Builder *builder, Node *fold, Access access, int group) {
  Access whole = {SPAN_FULL, dim_multiply(access.width, dim_fixed(group)), .offset = access.offset};
  Term *operand = term_for(builder, fold->operands[0], whole);
  builder->needs_whole_rows |= BLOCK_SIZE % group != 0; // A tile's width.
  return builder_add(builder, (Term){TERM_GROUP_FOLD, fold, access, .span = SPAN_FULL, .operands = {operand}});
}

// A fold or transpose that this same kernel makes can be used only if a thread block sees all of its operand.
static Term *finished_here(Builder *builder, Node *node, Access access, const Production *production) {
  int group = domain_group(builder->body.domain, production);
  if (group && access.span == SPAN_FULL && access_group(access) == group && access.offset % group == 0)
    return group_fold(builder, node, access, group);
  bool per_row = access.span == SPAN_ROW || (access.span == SPAN_SCALAR && dim_is(builder->body.domain.rows, 1));
  if (production->kind != WRITE_FOLDED || production->result != SPAN_ROW || !per_row || access_maps_rows(access)) {
    builder->body.awaited = node;
    return builder_refuse(builder, "one needs a result that is complete only when the other's kernel ends");
  }
  builder->needs_whole_rows = true;
  Term *known = builder_find(builder, node, row_access, NULL);
  return known ? known : term_folding_rows(builder, node, term_to_fold(builder, node, production));
}

static Term *blockwise(Builder *builder, Node *node, Access access) {
  bool in_tiles = node->op == OP_BLOCK_AMAX && access.span == SPAN_FULL && walks_last_axis(access, node) &&
                  !access_is_mapped(access) && domain_follows_blocks(builder->body.domain, access.width, access.offset);
  if (!in_tiles || builder->body.guard || builder_transposes_f32(builder))
    return indexed_op(builder, node, access);
  Term *operand = term_for(builder, node->operands[0], access);
  Span span = node->attributes.block[0] > 1 ? SPAN_COLUMN : SPAN_FULL; // A tile's rows are all in one block.
  return builder_add(builder, (Term){TERM_BLOCK_AMAX, node, access, .span = span, .operands = {operand}});
}

static const char *product_obstacle(const Builder *builder, const Gemm *gemm, Access access) {
  const Body *body = &builder->body;
  if (access.span != SPAN_FULL || access_is_mapped(access) || !dim_equal(access.width, gemm->columns) ||
      !dim_equal(body->domain.rows, gemm->rows))
    return "their shapes differ";
  if (!tiling_can_slice(gemm, access.offset, body->domain.columns))
    return "it takes a slice of the result that does not line up with the GEMM's tiles";
  if (body->products.count > 1)
    return "it needs more than two products at once";
  Gemm first = body->products.count ? gemm_describe(body->products.items[0]->node) : *gemm;
  return body->products.count ? tiling_pair_obstacle(&first, gemm) : NULL;
}

static Term *product(Builder *builder, Node *node, Access access) {
  Gemm gemm = gemm_describe(node);
  if (product_obstacle(builder, &gemm, access))
    return builder_refuse(builder, product_obstacle(builder, &gemm, access));
  for (GemmRole role = 0; role < GEMM_OPERAND_COUNT; role++) {
    Node *operand = gemm.operands[role].node ? builder_holder(builder, gemm.operands[role].node) : NULL;
    if (builder_makes(builder, operand))
      builder_refuse(builder, "the GEMM needs one of its results");
    builder_add_read(builder, operand);
  }
  Term *term = builder_add(builder, (Term){TERM_PRODUCT, node, access, .span = SPAN_FULL});
  if (term)
    PUSH(builder->arena, builder->body.products, term);
  return term;
}

Term *term_computing(Builder *builder, Node *node, Access access) {
  if (node_class(node) == CLASS_MATRIX)
    return product(builder, node, access);
  if (builder->boundaries->materialised[node->id]) {
    Production production = production_of(&builder->boundaries->storage, node);
    if (production.kind != WRITE_PLAIN)
      return finished_here(builder, node, access, &production);
  }
  if (node_class(node) == CLASS_EXPERTS)
    return across_experts(builder, node, access);
  if (node_class(node) == CLASS_FOLD)
    return fold_in_place(builder, node, access);
  if (node_class(node) == CLASS_BLOCKWISE)
    return blockwise(builder, node, access);
  return node_class(node) == CLASS_VIEW ? view(builder, node, access) : elementwise(builder, node, access);
}

// A guarded kernel seldom runs, so it takes its own row statistics. Waiting for another kernel's would keep that kernel
// from fusing with what comes after the guard.
static bool folds_again(const Builder *builder, Node *node, Access access) {
  if (!builder->body.guard || builder->gemms.count || access.span != SPAN_ROW || access_maps_rows(access) ||
      node->experts != builder->body.experts || builder->boundaries->reloaded[node->id])
    return false;
  Production production = production_of(&builder->boundaries->storage, node);
  return production.kind == WRITE_FOLDED && production.result == SPAN_ROW && domain_holds_rows(production.domain) &&
         domain_equal(production.domain, builder->body.domain);
}

// Whether an earlier kernel should make the node, rather than this one at this access.
static bool is_better_stored(const Builder *builder, const Node *node, Access access) {
  bool clips = access_has(access, MAP_CLIPS);
  if (node_is_fp8_cast(node)) // --stats then counts each element once.
    return clips || access_has(access, MAP_REPEATS) || node->experts != builder->body.experts;
  int maps = axis_maps_count(access.rows) + axis_maps_count(access.columns);
  if (node_class(node) == CLASS_BLOCKWISE) // Tiles must line up with its blocks.
    return maps || (builder->body.batches.factor && node->attributes.block[0] > 1);
  if (node->op == OP_SCATTER_ROWS)
    return clips;
  return maps && (node->op == OP_SLICE || node->op == OP_CONCAT) && builder->boundaries->may_materialise &&
         (maps >= MOST_MAPS || builder->body.terms.count > MOST_TERMS_BEFORE_MAP);
}

Term *term_for(Builder *builder, Node *node, Access access) {
  if (builder->body.refusal)
    return NULL;
  if (dim_is(node_elements(node), 1))
    access = scalar_access;
  if (is_better_stored(builder, node, access))
    builder_stored(builder, node);
  assert(node);
  bool is_stored = builder_is_alias(builder, node);
  Node *source = is_stored ? builder_holder(builder, node) : node;
  node = source->experts == node->experts ? source : node;
  bool loaded = !builder_makes(builder, node) && // In prepare, one kernel can both make a value and use it as saved.
                (is_stored || (builder->boundaries->materialised[node->id] && !folds_again(builder, node, access)));
  if (loaded && builder_makes(builder, source))
    return builder_refuse(builder, "one indexes into a value that is not stored yet");
  if (!loaded && builder->boundaries->reloaded[node->id])
    return builder_refuse(builder, "fuse-producers is off");
  Term *term = builder_find(builder, node, access, NULL);
  if (term)
    return term;
  if (builder->depth++ > DEEPEST_TREE)
    return builder_refuse(builder, "together they are too much work for one kernel");
  term = loaded ? load(builder, node, source, access) : term_computing(builder, node, access);
  builder->depth--;
  return term;
}
