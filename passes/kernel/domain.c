#include "passes/kernel/domain.h"

static Domain as_matrix(const Node *node) { return (Domain){shape_rows(&node->shape), shape_columns(&node->shape)}; }

// Whether the last axis is a pair or so, of which whole chunks lie along the axis before it.
static bool ends_in_pairs(const Shape *shape) {
  Dim last = shape_columns(shape);
  return shape->rank > 2 && (dim_is(last, 2) || dim_is(last, 4)) && dim_is_fixed(shape->dims[shape->rank - 2]) &&
         shape->dims[shape->rank - 2].factor % CHUNK == 0;
}

// Trailing axes of size 1, or pairs, would make rows that are shorter than a chunk. An expert's rows stay rows all the
// same.
static Domain widest_matrix(const Node *node) {
  while (node_is_reshape(node))
    node = node->operands[0];
  Shape shape = node->shape;
  while (shape.rank && dim_is(shape_columns(&shape), 1))
    shape.rank--;
  if (shape.rank == 1 && shape.dims[0].routing)
    return (Domain){shape.dims[0], dim_fixed(1)};
  int split = MAX(shape.rank - 1 - ends_in_pairs(&shape), 0);
  return (Domain){shape_product(&shape, 0, split), shape_product(&shape, split, shape.rank)};
}

static bool is_empty(const Node *node) { return dim_is(node_elements(node), 0); }

static Production total_of(Node *fold) {
  Node *source = fold->operands[0];
  // Both stages of an amax are one maximum, so the row maxima need not exist.
  if (fold->amax && source->amax && !is_empty(source->operands[0]))
    source = source->operands[0];
  Domain domain = widest_matrix(source);
  bool one_row = !node_guard(fold) && dim_is(domain.rows, 1) && domain_holds_rows(domain);
  return (Production){WRITE_FOLDED, one_row ? SPAN_ROW : SPAN_SCALAR, source, .domain = domain};
}

// Fails unless the reduced axes are neighbours; or if each thread can take the few values of a result for itself.
static bool fold_production(Node *fold, Production *production) {
  Node *source = fold->operands[0];
  if (is_empty(source))
    return false;
  if (node_guard(fold)) {
    *production = total_of(fold);
    return true;
  }
  Dim before = dim_fixed(1), reduced = dim_fixed(1), after = dim_fixed(1);
  for (int axis = 0; axis < source->shape.rank; axis++) {
    Dim size = source->shape.dims[axis];
    bool reduces = fold->attributes.axes >> axis & 1;
    if (reduces && !dim_is(size, 1) && !dim_is(after, 1))
      return false;
    Dim *part = reduces ? &reduced : dim_is(reduced, 1) ? &before : &after;
    *part = dim_multiply(*part, size);
  }
  if (dim_is(reduced, 1))
    return false;
  if (dim_is(before, 1)) {
    *production =
        dim_is(after, 1) ? total_of(fold) : (Production){WRITE_FOLDED, SPAN_COLUMN, source, .domain = {reduced, after}};
    return true;
  }
  if (dim_is(after, 1)) {
    if (ends_in_pairs(&source->shape) && dim_equal(reduced, shape_columns(&source->shape)) && fold_short_length(fold))
      return false;
    *production = (Production){WRITE_FOLDED, SPAN_ROW, source, .domain = {before, reduced}};
    return true;
  }
  if (fold_short_length(fold) || fold->experts || !dim_is_fixed(after))
    return false;
  *production = (Production){WRITE_FOLDED, SPAN_COLUMN, source, {dim_multiply(before, reduced), after}, before};
  return true;
}

bool fold_is_tiny(const Storage *storage, const Node *node) {
  if (node_class(node) != CLASS_FOLD || node_guard(node) || !dim_is(node_elements(node), 1))
    return false;
  Dim count = node_elements(node->operands[0]);
  return storage->holder[node->operands[0]->id]->op == OP_INPUT && dim_is_fixed(count) &&
         count.factor <= LARGEST_TINY_FOLD;
}

int fold_short_length(const Node *fold) {
  unsigned axes = fold->attributes.axes;
  if (!axes || node_guard(fold))
    return 0;
  int first = __builtin_ctz(axes), end = first + __builtin_popcount(axes);
  Dim folded = shape_product(&fold->operands[0]->shape, first, end);
  return axes >> end == 0 && dim_is_fixed(folded) && folded.factor <= LONGEST_SHORT_FOLD ? (int)folded.factor : 0;
}

bool block_scales_are_transposed(const Node *scales) {
  return scales->operands[0]->op == OP_TRANSPOSE && scales->shape.rank == 2;
}

Production production_of(const Storage *storage, Node *node) {
  Production production = {WRITE_PLAIN, SPAN_FULL, node, .domain = widest_matrix(node)};
  if (node_class(node) == CLASS_FOLD && !fold_is_tiny(storage, node) && fold_production(node, &production))
    return production;
  if (node->op == OP_BLOCK_SCALES) {
    Node *source = block_scales_are_transposed(node) ? node->operands[0]->operands[0] : node->operands[0];
    return (Production){WRITE_BLOCK_SCALES, SPAN_FULL, source, .domain = as_matrix(source)};
  }
  if (node->op == OP_TRANSPOSE && !node_is_reshape(node) && !is_empty(node) &&
      dim_is(shape_product(&node->shape, 0, node->shape.rank - 2), 1))
    return (Production){WRITE_TRANSPOSED, SPAN_FULL, node->operands[0], .domain = as_matrix(node->operands[0])};
  if (storage->pad_columns[node->id])
    production.domain = as_matrix(node);
  return production;
}

bool domain_equal(Domain a, Domain b) { return dim_equal(a.rows, b.rows) && dim_equal(a.columns, b.columns); }

int domain_group(Domain domain, const Production *production) {
  Dim length = production->domain.columns;
  bool fits = production->kind == WRITE_FOLDED && production->result == SPAN_ROW && dim_is_fixed(length) &&
              length.factor <= LARGEST_GROUP && length.factor % CHUNK == 0 && dim_is_fixed(domain.columns) &&
              domain.columns.factor % length.factor == 0 && !dim_equal(production->domain.rows, domain.rows);
  return fits && !dim_is(production->domain.rows, 1) ? (int)length.factor : 0;
}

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
