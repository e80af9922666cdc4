#include "codegen/emit/indexed.h"

#include "codegen/emit/addresses.h"
#include "codegen/emit/maps.h"

typedef struct {
  const char *along[MAX_RANK]; // NULL for 0.
} Coordinates;

static Coordinates coordinates_in(const Emitter *emitter, const Shape *shape) {
  Coordinates coordinates = {0};
  for (int axis = 0; axis < shape->rank; axis++) {
    if (dim_is(shape->dims[axis], 1))
      continue;
    Dim stride = shape_product(shape, axis + 1, shape->rank);
    const char *steps = dim_is(stride, 1) ? "i" : FORMAT("i / %s", emitter_factor(emitter, stride));
    bool outermost = dim_is(shape_product(shape, 0, axis), 1);
    coordinates.along[axis] = outermost ? steps : FORMAT("%s %% %s", steps, emitter_factor(emitter, shape->dims[axis]));
  }
  return coordinates;
}

// An element of a stored value of `shape`. The coordinates' last axes are the ones that count.
static const char *element(Emitter *emitter, Stored stored, const Shape *shape, const Coordinates *at, int rank) {
  Text index = text_new(emitter->arena);
  for (int axis = 0; axis < shape->rank; axis++) {
    const char *coordinate = at->along[axis + rank - shape->rank];
    Dim stride = shape_product(shape, axis + 1, shape->rank);
    if (coordinate && !dim_is(shape->dims[axis], 1))
      text_join(&index, " + ",
                dim_is(stride, 1) ? coordinate : FORMAT("%s * %s", coordinate, emitter_factor(emitter, stride)));
  }
  const char *flat = index.length ? index.data : "0";
  Dim columns = shape_columns(&stored.holder->shape);
  if (emitter->spec->pad_columns[stored.holder->id])
    flat = FORMAT("padded_index(%s, %s, %s)", flat, emitter_dim(emitter, columns),
                  address_pitch(emitter, stored.holder, columns));
  return FORMAT(stored.viewer->experts ? "(%s)[%s]" : "%s[%s]", address_of(emitter, stored), flat);
}

static Stored stored_operand(const Term *term, int operand) {
  return (Stored){term->sources[operand], .viewer = term->node->operands[operand]};
}

static const char *operand_element(Emitter *emitter, const Term *term, int operand, const Coordinates *at) {
  const Shape *shape = &term->node->operands[operand]->shape;
  return element(emitter, stored_operand(term, operand), shape, at, shape->rank);
}

static const char *view_statements(Emitter *emitter, const Term *term) {
  const Node *node = term->node;
  Coordinates at = coordinates_in(emitter, &node->shape);
  int last = node->shape.rank - 1, axis = node->attributes.axis;
  const char *position = at.along[axis] ? at.along[axis] : "0";
  if (node->op == OP_SHIFT_IN) {
    at.along[0] = "(i - 1)";
    return FORMAT("  return i ? %s : element_of<f32>(lane(%s, 0));\n", operand_element(emitter, term, 0, &at),
                  emitter->values[term->operands[0]->index]);
  }
  if (node->op == OP_TRANSPOSE) {
    const char *column = at.along[last];
    at.along[last] = at.along[last - 1];
    at.along[last - 1] = column;
  } else if (node->op == OP_SLICE) {
    at.along[axis] = FORMAT("(%s + %s)", position, emitter_dim(emitter, node->attributes.start));
  }
  const char *first = operand_element(emitter, term, 0, &at);
  if (node->op != OP_CONCAT)
    return FORMAT("  return %s;\n", first);
  const char *border = emitter_factor(emitter, node->operands[0]->shape.dims[axis]);
  at.along[axis] = FORMAT("(%s - %s)", position, border);
  return FORMAT("  return %s < %s ? %s\n      : %s;\n", position, border, first,
                operand_element(emitter, term, 1, &at));
}

static const char *fold_statements(Emitter *emitter, const Term *term) {
  const Node *node = term->node;
  const Shape *operand = &node->operands[0]->shape;
  Shape kept = *operand;
  for (int axis = 0; axis < kept.rank; axis++)
    if (node->attributes.axes >> axis & 1)
      kept.dims[axis] = dim_fixed(1);
  Coordinates at = coordinates_in(emitter, &kept);
  Text out = text_new(emitter->arena);
  text_print(&out, "  float j = %s::identity();\n", emit_fold_name(node));
  int depth = 1;
  for (int axis = 0; axis < kept.rank; axis++)
    if (node->attributes.axes >> axis & 1) {
      const char *counter = at.along[axis] = FORMAT("j%d", axis);
      text_print(&out, "%*sfor (Index %s = 0; %s < %s; %s++)\n", 2 * depth++, "", counter, counter,
                 emitter_dim(emitter, operand->dims[axis]), counter);
    }
  text_print(&out, "%*sj = %s::combine(j, value_of(%s));\n  return element_of<%s>(j);\n", 2 * depth, "",
             emit_fold_name(node), operand_element(emitter, term, 0, &at), emit_type_name(node->dtype));
  return out.data;
}

static const char *block_statements(Emitter *emitter, const Term *term) {
  const Node *node = term->node;
  const int *block = node->attributes.block;
  const Shape *operand = &node->operands[0]->shape;
  Shape matrix = {2, {shape_rows(operand), shape_columns(operand)}};
  const char *rows = emitter_dim(emitter, matrix.dims[0]),
             *columns = emitter_factor(emitter, shape_columns(&node->shape));
  const char *at = element(emitter, stored_operand(term, 0), &matrix, &(Coordinates){{"j0", "j1"}}, 2);
  const char *start = FORMAT("  Index j2 = i / %s / %d, j3 = i %% %s / %d;\n", columns, block[0], columns, block[1]);
  if (node->op == OP_REPEAT_BLOCKS)
    return FORMAT("%s  Index j0 = j2, j1 = j3;\n  return %s;\n", start, at);
  return FORMAT("%1$s  float j = 0;\n"
                "  for (Index j0 = j2 * %2$d; j0 < (j2 + 1) * %2$d && j0 < %3$s; j0++)\n"
                "    for (Index j1 = j3 * %4$d; j1 < (j3 + 1) * %4$d && j1 < %5$s; j1++)\n"
                "      j = AMAX::combine(j, lane(abs(value_of(%6$s)), 0));\n"
                "  return element_of<%7$s>(j);\n",
                start, block[0], rows, block[1], columns, at, emit_type_name(node->dtype));
}

// A scatter takes a row from among those of all experts, so its own node is the viewer.
static const char *row_move_statements(Emitter *emitter, const Term *term) {
  const Node *node = term->node;
  Coordinates at = coordinates_in(emitter, &node->shape);
  const char *row = at.along[0] ? at.along[0] : "0";
  at.along[0] = "j0";
  if (node->op == OP_GATHER_ROWS)
    return FORMAT("  Index j0 = %s;\n  return %s;\n", address_slot(emitter, row),
                  operand_element(emitter, term, 1, &at));
  const char *order = emitter_parameter(emitter, term->sources[0], BUFFER_VALUE, false);
  return FORMAT("  Index j0 = row_of_slot(%s, %s);\n  return j0 < 0 ? %s{} : %s;\n", order, row,
                emit_type_name(node->dtype),
                element(emitter, (Stored){term->sources[1], .viewer = node}, &node->operands[1]->shape, &at, 2));
}

const char *emit_indexed(Emitter *emitter, const Term *term) {
  const char *statements;
  if (term->kind == TERM_INDEXED_LOAD) {
    Coordinates at = coordinates_in(emitter, term->shape);
    statements = FORMAT("  return %s;\n", element(emitter, (Stored){term->sources[0], .viewer = term->node},
                                                  &term->node->shape, &at, term->shape->rank));
  } else if (node_class(term->node) == CLASS_BLOCKWISE) {
    statements = block_statements(emitter, term);
  } else if (node_class(term->node) == CLASS_EXPERTS) {
    statements = row_move_statements(emitter, term);
  } else {
    statements = node_class(term->node) == CLASS_FOLD ? fold_statements(emitter, term) : view_statements(emitter, term);
  }
  if (access_has(term->access, MAP_CLIPS))
    statements = FORMAT("  if (i < 0)\n    return %s{};\n%s", emit_type_name(term->node->dtype), statements);
  bool by_row = term->span & SPAN_ROW, by_column = term->span & SPAN_COLUMN;
  return FORMAT("block.gather<%s, %s>(%s, [&](Index r, Index c) {\n  Index i = %s;\n%s})", by_row ? "true" : "false",
                by_column ? "true" : "false", by_row ? "row" : "0", emit_flat_index(emitter, term->access), statements);
}
