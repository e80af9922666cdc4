#include "passes/kernel/builder.h"

Term *builder_refuse(Builder *builder, const char *reason) {
  if (!builder->body.refusal)
    builder->body.refusal = reason;
  return NULL;
}

Term *builder_find(const Builder *builder, const Node *node, Access access, const Shape *shape) {
  EACH (item, builder->body.terms) {
    Term *term = *item;
    if (term->node == node && term->kind != TERM_COMBINE && access_equal(term->access, access) &&
        (term->shape == shape || (term->shape && shape && shape_equal(term->shape, shape))))
      return term;
  }
  return NULL;
}

bool builder_makes(const Builder *builder, const Node *node) {
  return nodes_contain(builder->roots, node) || nodes_contain(builder->gemms, node);
}

void builder_add_read(Builder *builder, Node *node) {
  if (node && !nodes_contain(builder->body.reads, node))
    PUSH(builder->arena, builder->body.reads, node);
}

Node *builder_holder(const Builder *builder, const Node *node) { return builder->boundaries->storage.holder[node->id]; }

void builder_use_routing(Builder *builder, const Routing *routing) {
  Node *route = routing ? builder->boundaries->storage.routes[routing->index] : builder->body.route;
  if (builder->body.route && builder->body.route != route)
    builder_refuse(builder, "their rows are routed differently");
  builder_add_read(builder, builder->body.route = route);
}

Term *builder_add(Builder *builder, Term term) {
  if (builder->body.experts && term.kind != TERM_ROUTE) {
    builder_use_routing(builder, node_routing(term.node));
    if (term.kind == TERM_PRODUCT || node_class(term.node) == CLASS_FOLD)
      builder_use_routing(builder, node_routing(term.node->operands[0]));
  }
  if (builder->body.refusal)
    return NULL;
  for (int i = 0; i < COUNT_OF(term.sources); i++)
    builder_add_read(builder, term.sources[i]);
  term.index = builder->body.terms.count;
  Term *added = arena_copy(builder->arena, &term, sizeof term);
  PUSH(builder->arena, builder->body.terms, added);
  return added;
}

bool builder_is_alias(const Builder *builder, const Node *node) {
  return node->op == OP_SAVED || (node_restacks(node) && builder_holder(builder, node) != node);
}

Node *builder_stored(Builder *builder, Node *node) {
  bool *materialised = builder->boundaries->materialised;
  while (node_is_reshape(node) && !materialised[node->id])
    node = node->operands[0];
  if (builder_is_alias(builder, node))
    node = builder_holder(builder, node);
  if (builder->boundaries->may_materialise && !materialised[node->id])
    materialised[node->id] = builder->boundaries->did_materialise = true;
  if (!materialised[node->id] || builder_makes(builder, node))
    builder_refuse(builder, "one indexes into a value that is not stored yet");
  return node;
}

bool builder_transposes_f32(const Builder *builder) {
  EACH (root, builder->roots)
    if ((*root)->op == OP_TRANSPOSE && dtypes[(*root)->dtype].bytes == sizeof(float))
      return true;
  return false;
}

Access builder_piece(const Builder *builder, Span span, Dim width, int piece) {
  return (Access){span, width, .offset = piece * builder->body.domain.columns.factor};
}

int builder_pieces(const Builder *builder, const Production *production, Dim *width) {
  Domain domain = builder->body.domain;
  *width = production->domain.columns;
  // A fold down columns can take several of its own rows side by side.
  bool any_rows = production->kind == WRITE_FOLDED &&
                  (production->result == SPAN_SCALAR ||
                   (production->result == SPAN_COLUMN && !production->batches.factor && !builder->body.experts));
  if (any_rows ? !dim_divide(node_elements(production->source), domain.rows, width)
               : !dim_equal(production->domain.rows, domain.rows))
    return 0;
  Dim side_by_side;
  if (production->result == SPAN_COLUMN &&
      !(dim_divide(*width, production->domain.columns, &side_by_side) && dim_is_fixed(side_by_side)))
    return 0;
  return domain_pieces(domain, *width);
}
