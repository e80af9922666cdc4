#include "passes/kernel/domain.h"

static Domain as_matrix(const Node *node) { return (Domain){shape_rows(&node->shape), shape_columns(&node->shape)}; }

// Trailing axes of size 1 would make rows of one element. An expert's rows stay rows all the same.
static Domain widest_matrix(const Node *node) {
  while (node_is_reshape(node))
    node = node->operands[0];
  Shape shape = node->shape;
  while (shape.rank && dim_is(shape_columns(&shape), 1))
    shape.rank--;
  if (shape.rank == 1 && shape.dims[0].routing)
    return (Domain){shape.dims[0], dim_fixed(1)};
  return (Domain){shape_rows(&shape), shape_columns(&shape)};
}

static bool is_empty(const Node *node) { return dim_is(node_elements(node), 0); }

static Production total_of(Node *fold) {
  Node *source = fold->operands[0];
  // Both stages of an amax are one maximum, so the row maxima need not exist.
  if (fold->amax && source->amax && !is_empty(source->operands[0]))
    source = source->operands[0];
  Domain domain = widest_matrix(source);
  bool one_row = !node_guard(fold) && dim_is(domain.rows, 1) && domain_holds_rows(domain);
  return (Production){WRITE_FOLDED, one_row ? SPAN_ROW : SPAN_SCALAR, source, domain};
}

// Fails unless the reduced axes are all before, or all after, the kept ones.
static bool fold_production(Node *fold, Production *production) {
  Node *source = fold->operands[0];
  if (node_guard(fold) && !is_empty(source)) {
    *production = total_of(fold);
    return true;
  }
  Dim kept = dim_fixed(1), reduced = dim_fixed(1);
  bool reduced_first = false, kept_first = false;
  for (int axis = 0; axis < source->shape.rank; axis++) {
    Dim size = source->shape.dims[axis];
    if (dim_is(size, 1))
      continue;
    bool reduces = fold->attributes.axes >> axis & 1;
    kept_first |= reduces && !dim_is(kept, 1);
    reduced_first |= !reduces && !dim_is(reduced, 1);
    *(reduces ? &reduced : &kept) = dim_multiply(reduces ? reduced : kept, size);
  }
  if (is_empty(source) || dim_is(reduced, 1) || (kept_first && reduced_first))
    return false;
  *production = kept_first      ? (Production){WRITE_FOLDED, SPAN_ROW, source, {kept, reduced}}
                : reduced_first ? (Production){WRITE_FOLDED, SPAN_COLUMN, source, {reduced, kept}}
                                : total_of(fold);
  return true;
}

bool fold_is_tiny(const Storage *storage, const Node *node) {
  if (node_class(node) != CLASS_FOLD || node_guard(node) || !dim_is(node_elements(node), 1))
    return false;
  Dim count = node_elements(node->operands[0]);
  return storage->holder[node->operands[0]->id]->op == OP_INPUT && dim_is_fixed(count) &&
         count.factor <= LARGEST_TINY_FOLD;
}

bool fold_is_short(const Node *fold, Dim width, int *length) {
  const Shape *shape = &fold->operands[0]->shape;
  unsigned axes = fold->attributes.axes;
  if (!axes || node_guard(fold))
    return false;
  int first = __builtin_ctz(axes), end = first + __builtin_popcount(axes);
  Dim folded = shape_product(shape, first, end);
  *length = (int)MIN(folded.factor, LONGEST_SHORT_FOLD);
  return axes >> end == 0 && *length && dim_is(folded, *length) &&
         dim_equal(shape_product(shape, end, shape->rank), width);
}

bool block_scales_are_transposed(const Node *scales) {
  return scales->operands[0]->op == OP_TRANSPOSE && scales->shape.rank == 2;
}

Production production_of(const Storage *storage, Node *node) {
  Production production = {WRITE_PLAIN, SPAN_FULL, node, widest_matrix(node)};
  if (node_class(node) == CLASS_FOLD && !fold_is_tiny(storage, node) && fold_production(node, &production))
    return production;
  if (node->op == OP_BLOCK_SCALES) {
    Node *source = block_scales_are_transposed(node) ? node->operands[0]->operands[0] : node->operands[0];
    return (Production){WRITE_BLOCK_SCALES, SPAN_FULL, source, as_matrix(source)};
  }
  if (node->op == OP_TRANSPOSE && !node_is_reshape(node) && !is_empty(node) &&
      dim_is(shape_product(&node->shape, 0, node->shape.rank - 2), 1))
    return (Production){WRITE_TRANSPOSED, SPAN_FULL, node->operands[0], as_matrix(node->operands[0])};
  if (storage->pad_columns[node->id])
    production.domain = as_matrix(node);
  return production;
}

bool domain_equal(Domain a, Domain b) { return dim_equal(a.rows, b.rows) && dim_equal(a.columns, b.columns); }

bool domain_holds_rows(Domain domain) {
  return dim_is_fixed(domain.columns) && domain.columns.factor <= LONGEST_HELD_ROW;
}

int domain_pieces(Domain domain, Dim width) {
  Dim pieces;
  if (dim_equal(width, domain.columns))
    return 1;
  bool aligned = dim_is_fixed(width) && domain.columns.factor % GEMM_ALIGNMENT == 0;
  return aligned && dim_divide(width, domain.columns, &pieces) && pieces.factor <= MAX_PIECES ? (int)pieces.factor : 0;
}

bool domain_follows_blocks(Domain domain, Dim width, int64_t offset) {
  return dim_equal(width, domain.columns) ||
         (dim_is_fixed(width) && (offset | domain.columns.factor) % BLOCK_SIZE == 0);
}

Dim domain_elements(Domain domain, Span span) {
  return dim_multiply(span & SPAN_ROW ? domain.rows : dim_fixed(1), span & SPAN_COLUMN ? domain.columns : dim_fixed(1));
}
