#include "ir/typecheck/value.h"

#include <inttypes.h>

bool site_fail(const Site *site, const Value *culprit, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = arena_vformat(site->graph->arena, format, arguments);
  va_end(arguments);
  bool users = culprit && position_is_users(culprit->where);
  return fail_at(site->graph->context, users ? culprit->where : site->where, "%s%s%s", site->callee ? site->callee : "",
                 site->callee ? ": " : "", message);
}

Value value_tensor(Node *node) { return (Value){.kind = node ? VALUE_TENSOR : VALUE_ERROR, .node = node}; }

Value value_size(Dim size) { return (Value){.kind = VALUE_SIZE, .size = size}; }

Value value_integer(int64_t integer) { return value_size(dim_fixed(integer)); }

Value value_word(const char *word) { return (Value){.kind = VALUE_WORD, .word = word}; }

Value value_bool(bool truth) { return value_word(truth ? "true" : "false"); }

Value value_dtype(DType dtype) { return value_word(dtypes[dtype].name); }

Value value_list(Arena *arena, const Value *items, int count) {
  return (Value){.kind = VALUE_LIST, .items = arena_copy(arena, items, sizeof *items * (size_t)count), .count = count};
}

Value value_shape(Arena *arena, const Shape *shape) {
  Value sizes[MAX_RANK];
  for (int axis = 0; axis < shape->rank; axis++)
    sizes[axis] = value_size(shape->dims[axis]);
  return value_list(arena, sizes, shape->rank);
}

bool value_is_word(const Value *value, const char *word) {
  return value->kind == VALUE_WORD && text_equal(value->word, word);
}

static bool is_literal_for(const Value *literal, const Value *size) {
  return literal->kind == VALUE_TENSOR && literal->node->op == OP_LITERAL && size->kind == VALUE_SIZE &&
         dim_is_fixed(size->size) && literal->node->attributes.literal == (double)size->size.factor;
}

bool value_equal(const Value *a, const Value *b) {
  if (is_literal_for(a, b) || is_literal_for(b, a))
    return true;
  if (a->kind == VALUE_WORD || b->kind == VALUE_WORD)
    return text_equal(a->word, b->word);
  if (a->kind != b->kind || a->node != b->node || !dim_equal(a->size, b->size) || a->count != b->count)
    return false;
  for (int i = 0; i < a->count; i++)
    if (!value_equal(&a->items[i], &b->items[i]))
      return false;
  return true;
}

const char *value_text(const Graph *graph, const Value *value) {
  if (value->kind == VALUE_WORD)
    return value->word;
  if (value->kind == VALUE_SIZE)
    return dim_text(graph->arena, value->size, &graph->open);
  if (value->kind == VALUE_TENSOR && value->node->op == OP_LITERAL)
    return text_from_float(graph->arena, value->node->attributes.literal);
  if (value->kind == VALUE_TENSOR)
    return node_type_text(graph, value->node);
  Text items = text_new(graph->arena);
  for (int i = 0; i < value->count; i++)
    text_join(&items, ", ", value_text(graph, &value->items[i]));
  return arena_format(graph->arena, "[%s]", items.data);
}

static bool mismatch(const Site *site, const Value *value, const char *wanted) {
  return value->kind != VALUE_ERROR &&
         site_fail(site, value, "expected %s, not %s", wanted, value_text(site->graph, value));
}

static Node *size_as_tensor(const Site *site, const Value *value) {
  Graph *graph = site->graph;
  Node *literal = dim_is_fixed(value->size)
                      ? graph_literal(graph, (float)value->size.factor)
                      : graph_intern(graph, &(Node){.op = OP_SIZE, .attributes.size = value->size});
  Node typed = {.op = OP_CAST, .operand_count = 1, .operands = {literal}, .attributes.saturate = true};
  typed.where = site->where;
  return value->computed ? graph_intern(graph, &typed) : literal;
}

Node *expect_tensor(const Site *site, const Value *value) {
  DType dtype;
  if (value->kind == VALUE_TENSOR)
    return value->node;
  if (value->kind == VALUE_SIZE)
    return size_as_tensor(site, value);
  if (value->kind != VALUE_WORD || dtype_parse(value->word, &dtype) || value_is_word(value, "none") ||
      value_is_word(value, "true") || value_is_word(value, "false")) {
    mismatch(site, value, "a tensor");
    return NULL;
  }
  Site nameless = {.graph = site->graph, .where = site->where};
  site_fail(&nameless, value, "unknown name '%s'%s", value->word,
            site->suggest ? site->suggest(site->scope, value->word) : "");
  return NULL;
}

bool expect_size(const Site *site, const Value *value, Dim *size) {
  *size = value->size;
  if (value->kind == VALUE_TENSOR && !value->node->shape.rank && value->node->op != OP_LITERAL)
    return site_fail(site, value, "a size is a whole number, a dimension, or a product of those");
  if (value->kind == VALUE_WORD && !value_is_word(value, "none"))
    return site_fail(site, value, "unknown dimension '%s'; fix it with -D %s=SIZE", value->word, value->word);
  return value->kind == VALUE_SIZE || mismatch(site, value, "a whole number or a dimension");
}

bool expect_integer(const Site *site, const Value *value, int64_t *integer) {
  Dim size;
  *integer = value->size.factor;
  return expect_size(site, value, &size) && (dim_is_fixed(size) || mismatch(site, value, "a fixed number"));
}

bool expect_bool(const Site *site, const Value *value, bool *truth) {
  *truth = text_equal(value->word, "true");
  return *truth || text_equal(value->word, "false") || mismatch(site, value, "true or false");
}

bool expect_dtype(const Site *site, const Value *value, DType *dtype) {
  *dtype = DTYPE_F32;
  if (value->word && dtype_parse(value->word, dtype))
    return true;
  Text names = text_new(site->graph->arena);
  for (DType known = 0; known < DTYPE_BOOL; known++)
    text_join(&names, known == DTYPE_BOOL - 1 ? " or " : ", ", dtypes[known].name);
  return mismatch(site, value, arena_format(site->graph->arena, "a type (%s)", names.data));
}

bool expect_axis(const Site *site, const Value *value, const Node *tensor, int *axis) {
  int rank = tensor->shape.rank;
  int64_t index = value->size.factor;
  *axis = 0;
  if (value->kind != VALUE_SIZE || !dim_is_fixed(value->size))
    return mismatch(site, value, "an axis number");
  if (index < -rank || index >= rank)
    return site_fail(site, value, "%s has no axis %" PRId64, node_type_text(site->graph, tensor), index);
  *axis = (int)(index < 0 ? index + rank : index);
  return true;
}

bool expect_axes(const Site *site, const Value *value, const Node *tensor, unsigned *axes) {
  *axes = (1U << tensor->shape.rank) - 1;
  if (value->kind != VALUE_SIZE && text_equal(value->word, "all"))
    return true;
  bool list = value->kind == VALUE_LIST;
  if (list && !value->count)
    return site_fail(site, value, "the list of axes is empty; write axis = all for every axis");
  *axes = 0;
  for (int i = 0; i < (list ? value->count : 1); i++) {
    const Value *item = list ? &value->items[i] : value;
    int axis;
    if (!expect_axis(site, item, tensor, &axis))
      return false;
    if (*axes >> axis & 1)
      return site_fail(site, item, "axis %d is named twice", axis);
    *axes |= 1U << axis;
  }
  return true;
}

bool expect_shape(const Site *site, const Value *value, Shape *shape, int *inferred_axis) {
  *shape = (Shape){0};
  if (inferred_axis)
    *inferred_axis = -1;
  if (value->kind != VALUE_LIST)
    return mismatch(site, value, "a list of sizes");
  if (value->count > MAX_RANK)
    return site_fail(site, value, "a tensor has at most %d axes, not %d", MAX_RANK, value->count);
  for (shape->rank = 0; shape->rank < value->count; shape->rank++) {
    const Value *item = &value->items[shape->rank];
    Dim *size = &shape->dims[shape->rank];
    if (!expect_size(site, item, size))
      return false;
    if (dim_is(*size, -1) && inferred_axis) {
      if (*inferred_axis >= 0)
        return site_fail(site, item, "only one size may be -1");
      *inferred_axis = shape->rank;
      *size = dim_fixed(1);
    }
    if (size->factor < 0)
      return site_fail(site, item, "a size cannot be negative");
  }
  return shape_within_limits(shape) ||
         site_fail(site, value, "this shape is too large: the limits are 2^31 - 1 an axis and 2^52 elements");
}
