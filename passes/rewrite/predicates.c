#include "passes/rewrite/predicates.h"

#include <math.h>

#include "ir/typecheck/typecheck.h"

static const Value error = {.kind = VALUE_ERROR};

// Starts a predicate whose first `count` arguments are tensors.
#define TENSORS(name, count)                                                                                           \
  Node *name[count];                                                                                                   \
  for (int i = 0; i < (count); i++)                                                                                    \
    if (!((name)[i] = expect_tensor(site, &arguments[i])))                                                             \
  return error

static Value has_rows(const Site *site, const Value *arguments) {
  TENSORS(x, 1);
  return value_bool(x[0]->shape.rank > 1);
}

static Value has_experts(const Site *site, const Value *arguments) {
  TENSORS(x, 1);
  return value_bool(x[0]->experts);
}

static Value is_literal(const Site *site, const Value *arguments) {
  TENSORS(x, 1);
  return value_bool(node_is_literal(x[0]));
}

static Value covers(const Site *site, const Value *arguments) {
  TENSORS(bounds, 2);
  DType dtype;
  if (!expect_dtype(site, &arguments[2], &dtype))
    return error;
  return value_bool(bounds[0]->op == OP_LITERAL && bounds[0]->attributes.literal <= -dtype_largest(dtype) &&
                    bounds[1]->op == OP_LITERAL && bounds[1]->attributes.literal >= dtype_largest(dtype));
}

// A saturating cast to e5m2 clips infinity, so only wide types count.
static Value holds(const Site *site, const Value *arguments) {
  const Node *x = expect_tensor(site, &arguments[1]);
  DType dtype;
  return x && expect_dtype(site, &arguments[0], &dtype)
             ? value_bool(dtype_is_wide(dtype) && dtype_holds(dtype, x->dtype))
             : error;
}

// Whether s is one value, or one for each row or column of the matrix x.
static Value is_scale_for(const Site *site, const Value *arguments) {
  TENSORS(pair, 2);
  const Shape *s = &pair[0]->shape, *x = &pair[1]->shape;
  Shape transposed = {2, {shape_columns(x), shape_rows(x)}}, both;
  bool fits = s->rank <= 2 && x->rank == 2 && shape_broadcast(s, &transposed, &both) && shape_equal(&both, &transposed);
  bool is_vector = dim_is(shape_rows(x), 1) || dim_is(shape_columns(x), 1);
  return value_bool(fits && !is_vector && (dim_is(shape_rows(s), 1) || dim_is(shape_columns(s), 1)));
}

static Value row_shape_of(const Site *site, const Value *arguments) {
  TENSORS(x, 1);
  Shape shape = shape_per_row(&x[0]->shape);
  return value_shape(site->graph->arena, &shape);
}

// The longest run of folded axes that no kept one parts, as a bit for each. Gives the number of runs, or -1.
static int find_runs(const Site *site, const Value *arguments, unsigned *longest) {
  enum { SMALL_BATCH = 63 }; // An open axis may well be a batch of images, so a long fixed one is the safer choice.
  const Node *x = expect_tensor(site, &arguments[0]);
  unsigned axes;
  if (!x || !expect_axes(site, &arguments[1], x, &axes))
    return -1;
  int runs = 0;
  double most = 1;
  for (int first = 0, end; first < x->shape.rank; first = end + 1) {
    for (end = first; end < x->shape.rank && (axes >> end & 1 || dim_is(x->shape.dims[end], 1));)
      end++;
    Dim run = shape_product(&x->shape, first, end);
    double length = (double)run.factor * (dim_is_fixed(run) ? 1 : SMALL_BATCH);
    runs += length > 1;
    *longest = length > most ? (1U << end) - (1U << first) : *longest;
    most = MAX(most, length);
  }
  return runs;
}

static Value has_several_runs(const Site *site, const Value *arguments) {
  unsigned longest = 0;
  int runs = find_runs(site, arguments, &longest);
  return runs < 0 ? error : value_bool(runs > 1);
}

static Value longest_run(const Site *site, const Value *arguments) {
  unsigned longest = 0;
  if (find_runs(site, arguments, &longest) < 0)
    return error;
  Value axes[MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < MAX_RANK; axis++)
    if (longest >> axis & 1)
      axes[count++] = value_integer(axis);
  return value_list(site->graph->arena, axes, count);
}

static Value has_row_scale(const Site *site, const Value *arguments) {
  TENSORS(scales, 2);
  return value_bool(!node_block_scales(scales[0]) && (scales[0]->shape.rank || scales[1]->shape.rank));
}

static Value is_power_of_two(const Site *site, const Value *arguments) {
  TENSORS(scale, 1);
  const Node *node = scale[0];
  while (node->op == OP_TRANSPOSE || (node->op == OP_DIV && node->operands[0] == graph_literal(site->graph, 1)))
    node = node->operands[node->operand_count - 1];
  return value_bool(node->op == OP_FLOOR_POW2);
}

static Value tensor_cores_take(const Site *site, const Value *arguments) {
  TENSORS(pair, 2);
  return value_bool(dtypes_multiply_in_fp8(pair[0]->dtype, pair[1]->dtype));
}

// A result of few tiles leaves most of the GPU idle unless K is split. An open K is a token count, and likely long.
// The limits follow the measurement in docs/studies.md.
static Value wants_split_k(const Site *site, const Value *arguments) {
  enum { TILE = 128, FEW_TILES = 64, SHORTEST_INNER = 1024, INNER_PER_TILE = 32 };
  TENSORS(pair, 2);
  Dim rows = shape_rows(&pair[0]->shape), columns = shape_rows(&pair[1]->shape);
  double tiles = ceil(dim_estimate(rows) / TILE) * ceil(dim_estimate(columns) / TILE);
  return value_bool(tiles <= FEW_TILES &&
                    dim_estimate(shape_columns(&pair[0]->shape)) >= MAX(SHORTEST_INNER, INNER_PER_TILE * tiles));
}

// With few rows, cuBLASLt reads a weight faster under scalar scales. A stored weight's open token count may well be
// small; there the split needs a K so long that it costs many tokens little. These limits are measured too.
static Value serves_few_tokens(const Site *site, const Value *arguments) {
  enum { FEW_ROWS = 64, SHORTEST_INNER = 4096, SHORTEST_INNER_FOR_ANY_ROWS = 8192 };
  TENSORS(pair, 2);
  Dim rows = shape_rows(&pair[0]->shape);
  double inner = dim_estimate(shape_columns(&pair[0]->shape));
  return value_bool(dim_is_fixed(rows) ? rows.factor <= FEW_ROWS && inner >= SHORTEST_INNER
                                       : pair[1]->op == OP_INPUT && inner >= SHORTEST_INNER_FOR_ANY_ROWS);
}

typedef struct {
  Node *codes; // NULL if the value is not dequantised.
  Node *scale; // NULL for none.
  bool divides, transposed;
} Dequantised;

static Node *codes_under(Node *node) {
  while (node->op == OP_CAST && dtype_is_wide(node->dtype))
    node = node->operands[0];
  return dtype_is_fp8(node->dtype) ? node : NULL;
}

static bool scales_rows(const Node *scale, const Node *codes, bool transposed) {
  Shape wanted = shape_per_row(&codes->shape), both;
  if (transposed)
    wanted = (Shape){2, {dim_fixed(1), shape_columns(&codes->shape)}};
  return scale->dtype != DTYPE_BOOL && shape_broadcast(&scale->shape, &wanted, &both) && shape_equal(&both, &wanted);
}

static Dequantised take_apart(Node *value) {
  Dequantised parts = {0};
  while (value->op == OP_TRANSPOSE || (value->op == OP_CAST && dtype_is_wide(value->operands[0]->dtype))) {
    if (!dtype_is_wide(value->dtype) || (value->op == OP_TRANSPOSE && value->shape.rank != 2))
      return parts;
    parts.transposed ^= value->op == OP_TRANSPOSE;
    value = value->operands[0];
  }
  parts.divides = value->op == OP_DIV;
  if (value->op != OP_MUL && value->op != OP_DIV)
    parts.codes = codes_under(value);
  for (int side = 0; !parts.codes && side < (value->op == OP_MUL ? 2 : parts.divides); side++) {
    Node *codes = codes_under(value->operands[side]);
    parts.scale = value->operands[1 - side];
    if (codes && scales_rows(parts.scale, codes, parts.transposed))
      parts.codes = codes;
  }
  return parts;
}

static Value is_dequantised(const Site *site, const Value *arguments) {
  TENSORS(x, 1);
  return value_bool(take_apart(x[0]).codes);
}

static Value codes_of(const Site *site, const Value *arguments) {
  TENSORS(x, 1);
  Dequantised parts = take_apart(x[0]);
  if (!parts.codes || !parts.transposed)
    return value_tensor(parts.codes);
  return value_tensor(parts.codes->op == OP_TRANSPOSE ? parts.codes->operands[0]
                                                      : build_unary(site, OP_TRANSPOSE, parts.codes));
}

static Value scale_of(const Site *site, const Value *arguments) {
  TENSORS(x, 1);
  Dequantised parts = take_apart(x[0]);
  Node *one = graph_literal(site->graph, 1), *scale = parts.scale;
  if (!scale)
    return value_tensor(one);
  if (parts.divides)
    scale = build_binary(site, OP_DIV, one, build_cast(site, scale, DTYPE_F32));
  if (!scale || dim_is(node_elements(scale), 1))
    return value_tensor(scale);
  Shape per_row = shape_per_row(&x[0]->shape);
  return value_tensor(build_shaped(site, parts.transposed ? OP_RESHAPE : OP_BROADCAST, scale, &per_row));
}

static const Intrinsic predicates[] = {
    {"has_rows", has_rows, {"x"}},
    {"has_experts", has_experts, {"x"}},
    {"is_literal", is_literal, {"x"}},
    {"covers", covers, {"lo", "hi", "type"}},
    {"holds", holds, {"type", "x"}},
    {"is_scale_for", is_scale_for, {"s", "x"}},
    {"row_shape_of", row_shape_of, {"x"}},
    {"has_several_runs", has_several_runs, {"x", "axis"}},
    {"longest_run", longest_run, {"x", "axis"}},
    {"has_row_scale", has_row_scale, {"scale_a", "scale_b"}},
    {"is_power_of_two", is_power_of_two, {"scale"}},
    {"tensor_cores_take", tensor_cores_take, {"a", "b"}},
    {"wants_split_k", wants_split_k, {"a", "b"}},
    {"serves_few_tokens", serves_few_tokens, {"a", "b"}},
    {"is_dequantised", is_dequantised, {"x"}},
    {"codes_of", codes_of, {"x"}},
    {"scale_of", scale_of, {"x"}},
};

Module *predicates_module(Context *context, const Module *parent) {
  Module *module = module_new(context->arena, parent);
  module_add_intrinsics(context, module, predicates, COUNT_OF(predicates));
  return module;
}
