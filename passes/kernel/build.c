#include "passes/kernel/build.h"

#include "passes/kernel/layout.h"
#include "passes/kernel/terms.h"

static Term *root_term(Builder *builder, Node *root, Access access) {
  Term *known = builder_find(builder, root, access, NULL);
  return known ? known : term_computing(builder, root, access);
}

// A small value, such as a scale, can be written by a kernel of a larger domain.
static int place_plain(const Builder *builder, const Node *node, Access *access) {
  Domain domain = builder->body.domain;
  Dim elements = node_elements(node), width;
  bool padded = builder->boundaries->storage.pad_columns[node->id];
  if (dim_divide(elements, domain.rows, &width) && domain_pieces(domain, width) &&
      (!padded || dim_equal(width, shape_columns(&node->shape)))) {
    *access = (Access){SPAN_FULL, .width = width};
    return domain_pieces(domain, width);
  }
  int column_pieces = domain_pieces(domain, elements);
  if (dim_is(elements, 1))
    *access = scalar_access;
  else if (dim_equal(elements, domain.rows) && (!column_pieces || dim_is(shape_columns(&node->shape), 1)))
    *access = row_access;
  else
    *access = (Access){SPAN_COLUMN, .width = elements};
  return padded ? 0 : access->span == SPAN_COLUMN ? column_pieces : 1;
}

// The group of columns that this node has one element for, if it is a fold of groups or the size of one; otherwise 0.
static int group_of(const Builder *builder, const Node *node, const Production *production) {
  int group = domain_group(builder->body.domain, production);
  EACH (root, builder->roots)
    if (!group && production->kind == WRITE_PLAIN && node_class(*root) == CLASS_FOLD &&
        dim_equal(node_elements(*root), node_elements(node))) {
      Production fold = production_of(&builder->boundaries->storage, *root);
      group = domain_group(builder->body.domain, &fold);
    }
  return group;
}

static void add_group_writes(Builder *builder, Node *node, int group) {
  Dim width;
  bool divides = dim_divide(dim_multiply(node_elements(node), dim_fixed(group)), builder->body.domain.rows, &width);
  int pieces =
      divides && !builder->boundaries->storage.pad_columns[node->id] ? domain_pieces(builder->body.domain, width) : 0;
  if (!pieces)
    builder_refuse(builder, "their shapes differ");
  for (int piece = 0; piece < pieces; piece++) {
    Access access = access_per_group(builder->arena, builder_piece(builder, SPAN_FULL, width, piece), group);
    PUSH(builder->arena, builder->body.writes, (Write){WRITE_PLAIN, node, access, root_term(builder, node, access)});
  }
}

static void keep_to_batches(Builder *builder, Dim batches) {
  if (builder->body.batches.factor && !dim_equal(builder->body.batches, batches))
    builder_refuse(builder, "they fold different runs of rows");
  builder->body.batches = batches;
}

static void add_route(Builder *builder, Node *route) {
  Term *term = builder_add(builder, (Term){TERM_ROUTE, route, row_access, .span = SPAN_ROW,
                                           .sources = {builder_stored(builder, route->operands[0])}});
  PUSH(builder->arena, builder->body.writes, (Write){WRITE_PLAIN, route, row_access, term});
}

static void add_writes(Builder *builder, Node *node) {
  Production production = production_of(&builder->boundaries->storage, node);
  int group = group_of(builder, node, &production);
  if (group) {
    add_group_writes(builder, node, group);
    return;
  }
  if (production.batches.factor)
    keep_to_batches(builder, production.batches);
  Access access = production.result == SPAN_ROW ? row_access : scalar_access;
  if (node_guard(node) && production.kind == WRITE_FOLDED) {
    if (builder->roots.count > 1)
      builder_refuse(builder, "one of them seldom runs");
    builder->body.guard = term_for(builder, node_guard(node), scalar_access);
  }
  if (production.kind == WRITE_FOLDED && production.result != SPAN_COLUMN) {
    Write write = {WRITE_FOLDED, node, access, term_to_fold(builder, node, &production)};
    PUSH(builder->arena, builder->body.writes, write);
    return;
  }
  bool plain = production.kind == WRITE_PLAIN;
  access.span = production.result;
  int pieces = plain ? place_plain(builder, node, &access) : builder_pieces(builder, &production, &access.width);
  bool straddles = production.kind == WRITE_BLOCK_SCALES &&
                   (!domain_follows_blocks(builder->body.domain, access.width, 0) || builder_transposes_f32(builder));
  if (!pieces || straddles)
    builder_refuse(builder, "their shapes differ");
  for (int piece = 0; piece < pieces; piece++) {
    Write write = {production.kind, node, builder_piece(builder, access.span, access.width, piece), NULL};
    Access computed = dim_is(node_elements(node), 1) && node_class(node) != CLASS_MATRIX ? scalar_access : write.access;
    write.value = plain ? root_term(builder, node, computed)
                        : term_for(builder, production.source, builder_piece(builder, SPAN_FULL, access.width, piece));
    if (plain && write.value) // In a domain of one row, a scalar may come from that row's fold.
      write.access.span |= write.value->span & SPAN_ROW;
    PUSH(builder->arena, builder->body.writes, write);
  }
}

Body body_build(Boundaries *boundaries, Arena *arena, NodeList roots, NodeList gemms, Domain domain) {
  Builder builder = {.boundaries = boundaries,
                     .arena = arena,
                     .roots = roots,
                     .gemms = gemms,
                     .body = {.domain = domain,
                              .experts = roots.count ? roots.items[0]->experts : 0,
                              .is_served = boundaries->is_served}};
  EACH (root, roots)
    if ((*root)->experts != builder.body.experts || (node_is_order(*root) && roots.count > 1))
      builder_refuse(&builder, node_is_order(*root) ? "sorting takes a kernel of its own"
                                                    : "one works on each expert, and the other does not");
  if (!roots.count || !node_is_order(roots.items[0]))
    builder_use_routing(&builder, domain_elements(domain, SPAN_FULL).routing);
  EACH (root, roots)
    if (!boundaries->unread[(*root)->id] && !builder.body.refusal)
      (node_is_order(*root) ? add_route : add_writes)(&builder, *root);
  if (builder.body.refusal)
    return builder.body;
  builder.body.layout = layout_choose(&builder);
  EACH (write, builder.body.writes)
    if (builder.body.layout == LAYOUT_ROWS && write->kind == WRITE_FOLDED && write->access.span == SPAN_ROW)
      *write = (Write){WRITE_PLAIN, write->node, row_access, term_folding_rows(&builder, write->node, write->value)};
  return builder.body;
}
