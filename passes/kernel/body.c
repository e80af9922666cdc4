#include "passes/kernel/body.h"

#include "passes/gemm/tiling.h"

enum { DEEPEST_TREE = 1024 };

typedef struct {
  Boundaries *boundaries;
  Arena *arena;
  NodeList roots, gemms;
  Body body;
  bool needs_whole_rows;
  int depth;
} Builder;

static const Access scalar_access = {SPAN_SCALAR, .width.factor = 1}, row_access = {SPAN_ROW, .width.factor = 1};

static Term *term_for(Builder *builder, Node *node, Access access);

static Term *refuse(Builder *builder, const char *reason) {
  if (!builder->body.refusal)
    builder->body.refusal = reason;
  return NULL;
}

static Term *find_term(const Builder *builder, const Node *node, Access access, const Shape *shape) {
  EACH (item, builder->body.terms) {
    Term *term = *item;
    if (term->node == node && term->kind != TERM_COMBINE && access_equal(term->access, access) &&
        (term->shape == shape || (term->shape && shape && shape_equal(term->shape, shape))))
      return term;
  }
  return NULL;
}

static bool makes(const Builder *builder, const Node *node) {
  return nodes_contain(builder->roots, node) || nodes_contain(builder->gemms, node);
}

static void add_read(Builder *builder, Node *node) {
  if (node && !nodes_contain(builder->body.reads, node))
    PUSH(builder->arena, builder->body.reads, node);
}

static Node *holder_of(const Builder *builder, const Node *node) {
  return builder->boundaries->storage.holder[node->id];
}

static void use_routing(Builder *builder, const Routing *routing) {
  Node *route = routing ? builder->boundaries->storage.routes[routing->index] : builder->body.route;
  if (builder->body.route && builder->body.route != route)
    refuse(builder, "their rows are routed differently");
  add_read(builder, builder->body.route = route);
}

static Term *add_term(Builder *builder, Term term) {
  if (builder->body.experts && term.kind != TERM_ROUTE) {
    use_routing(builder, node_routing(term.node));
    if (term.kind == TERM_PRODUCT || node_class(term.node) == CLASS_FOLD)
      use_routing(builder, node_routing(term.node->operands[0]));
  }
  if (builder->body.refusal)
    return NULL;
  for (int i = 0; i < COUNT_OF(term.sources); i++)
    add_read(builder, term.sources[i]);
  term.index = builder->body.terms.count;
  Term *added = arena_copy(builder->arena, &term, sizeof term);
  PUSH(builder->arena, builder->body.terms, added);
  return added;
}

// Whether it only stands for what another node has stored.
static bool is_alias(const Builder *builder, const Node *node) {
  return node->op == OP_SAVED || (node_restacks(node) && holder_of(builder, node) != node);
}

// The stored value through which the indexed path reads `node`.
static Node *indexed_source(Builder *builder, Node *node) {
  bool *materialised = builder->boundaries->materialised;
  while (node_is_reshape(node) && !materialised[node->id])
    node = node->operands[0];
  if (is_alias(builder, node))
    node = holder_of(builder, node);
  if (builder->boundaries->may_materialise && !materialised[node->id])
    materialised[node->id] = builder->boundaries->did_materialise = true;
  if (!materialised[node->id] || makes(builder, node))
    refuse(builder, "one indexes into a value that is not stored yet");
  return node;
}

static Term *indexed_op(Builder *builder, Node *node, Access access) {
  Term term = {TERM_INDEXED_OP, node, access, .span = access.span};
  for (int i = 0; i < (node->op == OP_CONCAT || node_class(node) == CLASS_EXPERTS ? 2 : 1); i++)
    term.sources[i] = indexed_source(builder, node->operands[i]);
  if (node->op == OP_SHIFT_IN && (term.operands[0] = term_for(builder, node->operands[1], scalar_access)))
    term.span |= term.operands[0]->span;
  return add_term(builder, term);
}

static Term *indexed_load(Builder *builder, Node *node, Access access, const Shape *shape) {
  Term *known = find_term(builder, node, access, shape);
  return known ? known
               : add_term(builder, (Term){TERM_INDEXED_LOAD, node, access, .span = access.span,
                                          .sources = {indexed_source(builder, node)}, .shape = shape});
}

static bool walks_last_axis(Access access, const Node *node) {
  return access.span & SPAN_COLUMN && dim_equal(access.width, shape_columns(&node->shape));
}

// `source` holds the node. They differ only if one is a stack, and the other an expert's part of it.
static Term *load(Builder *builder, Node *node, Node *source, Access access) {
  if (builder->boundaries->storage.pad_columns[source->id] && !walks_last_axis(access, source))
    return add_term(builder, (Term){TERM_INDEXED_LOAD, node, access, .span = access.span, .sources = {source},
                                    .shape = &node->shape});
  return add_term(builder, (Term){TERM_LOAD, node, access, .span = access.span, .sources = {source}});
}

static Term *broadcast_operand(Builder *builder, const Node *user, Node *operand, Access access) {
  const Shape *whole = &user->shape;
  if (dim_equal(node_elements(operand), node_elements(user)))
    return term_for(builder, operand, access);
  if (dim_is(node_elements(operand), 1))
    return term_for(builder, operand, scalar_access);
  Access before;
  return access_before_broadcast(access, whole, &operand->shape, &before)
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
  return node_class(node) == CLASS_IDENTITY ? term.operands[0] : add_term(builder, term);
}

static Term *shifted_columns(Builder *builder, Node *node, Access access, int64_t shift) {
  return term_for(builder, node,
                  (Access){access.span, shape_columns(&node->shape), access.offset + shift, access.rows});
}

static Term *view(Builder *builder, Node *node, Access access) {
  if (node_is_reshape(node))
    return term_for(builder, node->operands[0], access);
  bool last_axis = (node->op == OP_SLICE || node->op == OP_CONCAT) && node->attributes.axis == node->shape.rank - 1;
  if (last_axis && walks_last_axis(access, node) && dim_is_fixed(access.width)) {
    int64_t first_width = shape_columns(&node->operands[0]->shape).factor;
    if (node->op == OP_SLICE || access.offset + builder->body.domain.columns.factor <= first_width)
      return shifted_columns(builder, node->operands[0], access, node->attributes.start.factor);
    if (access.offset >= first_width)
      return shifted_columns(builder, node->operands[1], access, -first_width);
  }
  return indexed_op(builder, node, access);
}

static bool walks_rows(Access access, const Node *node) {
  return access.span & SPAN_ROW && dim_equal(access.width, shape_columns(&node->shape));
}

// A gather costs nothing by itself: the tree below it is laid over the rows that it picks.
static Term *across_experts(Builder *builder, Node *node, Access access) {
  if (node_restacks(node))
    return load(builder, node, holder_of(builder, node->operands[0]), access);
  Node *x = node->operands[1];
  if (node->op == OP_GATHER_ROWS && walks_rows(access, node) && !access_maps_rows(access)) {
    access.rows.gathered = true;
    return term_for(builder, x, access);
  }
  if (node->op == OP_GATHER_ROWS || !walks_rows(access, node))
    return indexed_op(builder, node, access);
  Node *rows = indexed_source(builder, x), *route = holder_of(builder, node->operands[0]);
  if (builder->boundaries->storage.pad_columns[rows->id] && !walks_last_axis(access, rows))
    return indexed_op(builder, node, access);
  return add_term(builder, (Term){TERM_LOAD, node, access, .span = access.span, .sources = {rows, route}});
}

static Term *combine(Builder *builder, Node *fold, Term *joined, Term *part) {
  if (!joined || !part)
    return part;
  return add_term(
      builder, (Term){TERM_COMBINE, fold, part->access, .span = joined->span | part->span, .operands = {joined, part}});
}

static Term *fold_in_place(Builder *builder, Node *fold, Access access) {
  int length;
  if (access.span != SPAN_FULL || access.rows.over.factor || dim_is(access.width, 1) ||
      !fold_is_short(fold, access.width, &length))
    return indexed_op(builder, fold, access);
  Term *joined = NULL;
  for (int index = 0; index < length; index++)
    joined =
        combine(builder, fold, joined, term_for(builder, fold->operands[0], access_before_fold(access, length, index)));
  return joined ? add_term(builder, (Term){TERM_SHORT_FOLD, fold, access, .span = joined->span, .operands = {joined}})
                : NULL;
}

static Access piece_access(const Builder *builder, Span span, Dim width, int piece) {
  return (Access){span, width, .offset = piece * builder->body.domain.columns.factor};
}

// The width of a production's source when it is laid over this domain's rows, or 0 pieces if it cannot be.
static int pieces_of(const Builder *builder, const Production *production, Dim *width) {
  Domain domain = builder->body.domain;
  *width = production->domain.columns;
  bool any_rows = production->kind == WRITE_FOLDED && production->result == SPAN_SCALAR;
  if (any_rows ? !dim_divide(node_elements(production->source), domain.rows, width)
               : !dim_equal(production->domain.rows, domain.rows))
    return 0;
  return domain_pieces(domain, *width);
}

// A fold's operand, with its pieces joined.
static Term *fold_operand(Builder *builder, Node *fold, const Production *production) {
  Dim width;
  int pieces = pieces_of(builder, production, &width);
  Term *joined = NULL;
  for (int piece = 0; piece < pieces; piece++)
    joined = combine(builder, fold, joined,
                     term_for(builder, production->source, piece_access(builder, SPAN_FULL, width, piece)));
  return joined ? joined : refuse(builder, "their shapes differ");
}

static Term *row_fold(Builder *builder, Node *fold, Term *operand) {
  Term *known = find_term(builder, fold, row_access, NULL);
  return known ? known
               : add_term(builder, (Term){TERM_ROW_FOLD, fold, row_access, .span = SPAN_ROW, .operands = {operand}});
}

// A fold or transpose that this same kernel makes can be used only if a thread block sees all of its operand.
static Term *finished_here(Builder *builder, Node *node, Access access, const Production *production) {
  bool per_row = access.span == SPAN_ROW || (access.span == SPAN_SCALAR && dim_is(builder->body.domain.rows, 1));
  if (production->kind != WRITE_FOLDED || production->result != SPAN_ROW || !per_row || access_maps_rows(access)) {
    builder->body.awaited = node;
    return refuse(builder, "one needs a result that is complete only when the other's kernel ends");
  }
  builder->needs_whole_rows = true;
  Term *known = find_term(builder, node, row_access, NULL);
  return known ? known : row_fold(builder, node, fold_operand(builder, node, production));
}

// A square tile of f32 values would not fit in shared memory.
static bool transposes_f32(const Builder *builder) {
  EACH (root, builder->roots)
    if ((*root)->op == OP_TRANSPOSE && dtypes[(*root)->dtype].bytes == sizeof(float))
      return true;
  return false;
}

static Term *blockwise(Builder *builder, Node *node, Access access) {
  bool in_tiles = node->op == OP_BLOCK_AMAX && access.span == SPAN_FULL && walks_last_axis(access, node) &&
                  !access_maps_rows(access) && domain_follows_blocks(builder->body.domain, access.width, access.offset);
  if (!in_tiles || builder->body.guard || transposes_f32(builder))
    return indexed_op(builder, node, access);
  Term *operand = term_for(builder, node->operands[0], access);
  Span span = node->attributes.block[0] > 1 ? SPAN_COLUMN : SPAN_FULL; // A tile's rows are all in one block.
  return add_term(builder, (Term){TERM_BLOCK_AMAX, node, access, .span = span, .operands = {operand}});
}

static const char *product_obstacle(const Builder *builder, const Gemm *gemm, Access access) {
  const Body *body = &builder->body;
  if (access.span != SPAN_FULL || access_maps_rows(access) || !dim_equal(access.width, gemm->columns) ||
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
    return refuse(builder, product_obstacle(builder, &gemm, access));
  for (GemmRole role = 0; role < GEMM_OPERAND_COUNT; role++) {
    Node *operand = gemm.operands[role].node ? holder_of(builder, gemm.operands[role].node) : NULL;
    if (makes(builder, operand))
      refuse(builder, "the GEMM needs one of its results");
    add_read(builder, operand);
  }
  Term *term = add_term(builder, (Term){TERM_PRODUCT, node, access, .span = SPAN_FULL});
  if (term)
    PUSH(builder->arena, builder->body.products, term);
  return term;
}

static Term *compute(Builder *builder, Node *node, Access access) {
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

static Term *term_for(Builder *builder, Node *node, Access access) {
  if (builder->body.refusal)
    return NULL;
  if (dim_is(node_elements(node), 1))
    access = scalar_access;
  if (node_is_fp8_cast(node) && (access.rows.over.factor || node->experts != builder->body.experts))
    indexed_source(builder, node); // Storing it is cheaper than casting it again, and --stats then counts it once.
  bool is_stored = is_alias(builder, node);
  Node *source = is_stored ? holder_of(builder, node) : node;
  node = source->experts == node->experts ? source : node;
  bool loaded = !makes(builder, node) && // In prepare, one kernel can both make a value and use it as saved.
                (is_stored || (builder->boundaries->materialised[node->id] && !folds_again(builder, node, access)));
  if (loaded && makes(builder, source))
    return refuse(builder, "one indexes into a value that is not stored yet");
  if (!loaded && builder->boundaries->reloaded[node->id])
    return refuse(builder, "fuse-producers is off");
  Term *term = find_term(builder, node, access, NULL);
  if (term)
    return term;
  if (builder->depth++ > DEEPEST_TREE)
    return refuse(builder, "together they are too much work for one kernel");
  term = loaded ? load(builder, node, source, access) : compute(builder, node, access);
  builder->depth--;
  return term;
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

static void add_route(Builder *builder, Node *route) {
  Term *term = add_term(builder, (Term){TERM_ROUTE, route, row_access, .span = SPAN_ROW,
                                        .sources = {indexed_source(builder, route->operands[0])}});
  PUSH(builder->arena, builder->body.writes, (Write){WRITE_PLAIN, route, row_access, term});
}

static void add_writes(Builder *builder, Node *node) {
  Production production = production_of(&builder->boundaries->storage, node);
  Access access = production.result == SPAN_ROW ? row_access : scalar_access;
  if (node_guard(node) && production.kind == WRITE_FOLDED) {
    if (builder->roots.count > 1)
      refuse(builder, "one of them seldom runs");
    builder->body.guard = term_for(builder, node_guard(node), scalar_access);
  }
  if (production.kind == WRITE_FOLDED && production.result != SPAN_COLUMN) {
    Write write = {WRITE_FOLDED, node, access, fold_operand(builder, node, &production)};
    PUSH(builder->arena, builder->body.writes, write);
    return;
  }
  bool plain = production.kind == WRITE_PLAIN;
  access.span = production.result;
  int pieces = plain ? place_plain(builder, node, &access) : pieces_of(builder, &production, &access.width);
  bool straddles = production.kind == WRITE_BLOCK_SCALES &&
                   (!domain_follows_blocks(builder->body.domain, access.width, 0) || transposes_f32(builder));
  if (!pieces || straddles)
    refuse(builder, "their shapes differ");
  for (int piece = 0; piece < pieces; piece++) {
    Write write = {production.kind, node, piece_access(builder, access.span, access.width, piece), NULL};
    Access computed = dim_is(node_elements(node), 1) && node_class(node) != CLASS_MATRIX ? scalar_access : write.access;
    if (!plain)
      write.value = term_for(builder, production.source, piece_access(builder, SPAN_FULL, access.width, piece));
    else if (!(write.value = find_term(builder, node, computed, NULL)))
      write.value = compute(builder, node, computed);
    if (plain && write.value) // In a domain of one row, a scalar may come from that row's fold.
      write.access.span |= write.value->span & SPAN_ROW;
    PUSH(builder->arena, builder->body.writes, write);
  }
}

static bool is_flat(const Builder *builder, const Node *node, Access access) {
  bool dense = dim_equal(access.width, builder->body.domain.columns) && !access_maps_rows(access) &&
               node->op != OP_SCATTER_ROWS && !builder->boundaries->storage.pad_columns[holder_of(builder, node)->id];
  return access.span == SPAN_SCALAR || (access.span == SPAN_FULL && dense);
}

// Each warp of an epilogue sees only a small patch of a tile.
static const char *epilogue_obstacle(const Builder *builder) {
  const Body *body = &builder->body;
  if (builder->needs_whole_rows)
    return "it needs whole rows, and a GEMM makes its result in tiles";
  if (body_needs_square_tiles(body))
    return "it takes scales from 128 rows, which is more than the epilogue's warps can hold";

  return body_widest_transpose(body) > (body_has_blocks(body) ? 1 : 2)
             ? "its transposed copy would not fit beside the GEMM's tiles"
             : NULL;
}

static Layout choose_layout(Builder *builder) {
  const Body *body = &builder->body;
  if (body->products.count) {
    builder->body.refusal = epilogue_obstacle(builder);
    return LAYOUT_TILES;
  }
  bool transposes = body_count_writes(body, WRITE_TRANSPOSED, SPAN_FULL);
  int column_folds = body_count_writes(body, WRITE_FOLDED, SPAN_COLUMN);
  if (body_has_blocks(body) && !builder->needs_whole_rows)
    return LAYOUT_TILES;
  if (builder->needs_whole_rows) {
    if (body_needs_square_tiles(body))
      refuse(builder, "a block cannot both hold whole rows and take scales from 128 of them");
    else if (transposes)
      refuse(builder, "a block cannot both hold whole rows and write a transposed tile");
    else if (body->experts && column_folds)
      refuse(builder, "a block of an expert's whole rows has too few of them to fold its columns");
    else if (!domain_holds_rows(body->domain) || column_folds * body->domain.columns.factor > LONGEST_HELD_ROW)
      refuse(builder, "the rows are too long to hold in registers");
    return LAYOUT_ROWS;
  }
  if (body_count_writes(body, WRITE_FOLDED, SPAN_ROW) && domain_holds_rows(body->domain) && !transposes &&
      !column_folds)
    return LAYOUT_ROWS;
  bool flat = !transposes && !domain_elements(body->domain, SPAN_FULL).routing;
  EACH (term, body->terms)
    flat = flat && ((*term)->kind == TERM_COMPUTE || (*term)->kind == TERM_SHORT_FOLD ||
                    is_flat(builder, (*term)->node, (*term)->access));
  EACH (write, body->writes)
    flat = flat && is_flat(builder, write->node, write->access);
  return flat ? LAYOUT_FLAT : LAYOUT_TILES;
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
      refuse(&builder, node_is_order(*root) ? "sorting takes a kernel of its own"
                                            : "one works on each expert, and the other does not");
  if (!roots.count || !node_is_order(roots.items[0]))
    use_routing(&builder, domain_elements(domain, SPAN_FULL).routing);
  EACH (root, roots)
    if (!boundaries->unread[(*root)->id] && !builder.body.refusal)
      (node_is_order(*root) ? add_route : add_writes)(&builder, *root);
  if (builder.body.refusal)
    return builder.body;
  builder.body.layout = choose_layout(&builder);
  EACH (write, builder.body.writes)
    if (builder.body.layout == LAYOUT_ROWS && write->kind == WRITE_FOLDED && write->access.span == SPAN_ROW)
      *write = (Write){WRITE_PLAIN, write->node, row_access, row_fold(&builder, write->node, write->value)};
  return builder.body;
}
