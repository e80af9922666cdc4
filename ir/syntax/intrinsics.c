#include "ir/syntax/intrinsics.h"

#include <inttypes.h>

#include "ir/syntax/elaborate.h"
#include "ir/syntax/state.h"
#include "ir/typecheck/typecheck.h"

static const Value error = {.kind = VALUE_ERROR};

static Value negate(const Site *site, const Value *arguments) {
  bool truth;
  return expect_bool(site, &arguments[0], &truth) ? value_bool(!truth) : error;
}

// A type is compared only with a type or `none`, so that a misspelt one is an error.
static Value same(const Site *site, const Value *arguments) {
  const Value *a = &arguments[0], *b = &arguments[1];
  DType first, second;
  if (a->kind != VALUE_WORD || b->kind != VALUE_WORD || value_is_word(a, "none") || value_is_word(b, "none") ||
      !(dtype_parse(a->word, &first) || dtype_parse(b->word, &second)))
    return value_bool(value_equal(a, b));
  return expect_dtype(site, a, &first) && expect_dtype(site, b, &second) ? value_bool(first == second) : error;
}

static Value require(const Site *site, const Value *arguments) {
  bool truth;
  if (!expect_bool(site, &arguments[0], &truth))
    return error;
  if (truth)
    return arguments[0];
  const Value *parts = &arguments[2];
  Text message = text_new(site->graph->arena);
  for (int i = 0; i < (parts->kind == VALUE_LIST ? parts->count : 1); i++)
    text_join(&message, " ", value_text(site->graph, parts->kind == VALUE_LIST ? &parts->items[i] : parts));
  site_fail(site, &arguments[1], "%s", message.data);
  return error;
}

static Value type_of(const Site *site, const Value *arguments) {
  Node *tensors[3];
  int count = 0;
  for (; count < 3 && (!count || !value_is_word(&arguments[count], "none")); count++)
    if (!(tensors[count] = expect_tensor(site, &arguments[count])))
      return error;
  return value_dtype(count == 1 ? tensors[0]->dtype : op_common_dtype(tensors, count));
}

static bool dtype_or_tensors(const Site *site, const Value *value, DType *dtype) {
  if (value->kind == VALUE_WORD && dtype_parse(value->word, dtype))
    return true;
  const Node *tensor = expect_tensor(site, value);
  *dtype = tensor ? tensor->dtype : DTYPE_F32;
  return tensor;
}

static Value is_fp8(const Site *site, const Value *arguments) {
  DType dtype;
  return dtype_or_tensors(site, &arguments[0], &dtype) ? value_bool(dtype_is_fp8(dtype)) : error;
}

static Value is_wide(const Site *site, const Value *arguments) {
  DType dtype;
  return dtype_or_tensors(site, &arguments[0], &dtype) ? value_bool(dtype_is_wide(dtype)) : error;
}

static Value largest(const Site *site, const Value *arguments) {
  DType dtype;
  return dtype_or_tensors(site, &arguments[0], &dtype) ? value_tensor(graph_literal(site->graph, dtype_largest(dtype)))
                                                       : error;
}

static Value shape_of(const Site *site, const Value *arguments) {
  const Node *x = expect_tensor(site, &arguments[0]);
  return x ? value_shape(site->graph->arena, &x->shape) : error;
}

static Value rank_of(const Site *site, const Value *arguments) {
  const Node *x = expect_tensor(site, &arguments[0]);
  return x ? value_integer(x->shape.rank) : error;
}

static Value size_of(const Site *site, const Value *arguments) {
  const Node *x = expect_tensor(site, &arguments[0]);
  unsigned axes;
  if (!x || !expect_axes(site, &arguments[1], x, &axes))
    return error;
  Dim size = dim_fixed(1);
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (axes >> axis & 1)
      size = dim_multiply(size, x->shape.dims[axis]);
  return value_size(size);
}

static Value append(const Site *site, const Value *arguments) {
  const Value *list = &arguments[0];
  Value *items = NEW_ARRAY(site->graph->arena, Value, list->count + 1);
  for (int i = 0; i <= list->count; i++)
    items[i] = i < list->count ? list->items[i] : arguments[1];
  return (Value){.kind = VALUE_LIST, .items = items, .count = list->count + 1};
}

static Value split(const Site *site, const Value *arguments) {
  const Node *x = expect_tensor(site, &arguments[0]);
  const Value *sizes = &arguments[1];
  int axis;
  if (!x || !expect_axis(site, &arguments[2], x, &axis))
    return error;
  if (sizes->kind != VALUE_LIST) {
    site_fail(site, sizes, "expected a list of sizes, not %s", value_text(site->graph, sizes));
    return error;
  }
  int64_t total = 0, size;
  for (int i = 0; i < sizes->count; i++, total += size)
    if (!expect_integer(site, &sizes->items[i], &size) ||
        ((size < 0 || size > MAX_DIMENSION) && !site_fail(site, &sizes->items[i], "%" PRId64 " is not a size", size)))
      return error;
  if (dim_is_fixed(x->shape.dims[axis]) && total != x->shape.dims[axis].factor) {
    site_fail(site, sizes, "the sizes add up to %" PRId64 ", but axis %d of %s has %" PRId64, total, axis,
              node_type_text(site->graph, x), x->shape.dims[axis].factor);
    return error;
  }
  Value *parts = NEW_ARRAY(site->graph->arena, Value, sizes->count);
  int64_t start = 0;
  for (int i = 0; i < sizes->count; i++) {
    int64_t stop = start + sizes->items[i].size.factor;
    Value slice[] = {arguments[0], arguments[2], value_integer(start), value_integer(stop)};
    parts[i] = value_tensor(op_apply(site, OP_SLICE, slice));
    if (parts[i].kind == VALUE_ERROR)
      return error;
    start = stop;
  }
  return sizes->count == 1 ? parts[0] : (Value){.kind = VALUE_LIST, .items = parts, .count = sizes->count};
}

// A linear with an FP8 weight applies no recipe, so nothing else would notice a misspelt one.
static Value check_recipe(const Site *site, const Value *arguments) {
  const Value *recipe = &arguments[0];
  module_check_recipe(
      site->graph->context, site->scope->elaborator->users_module,
      (Name){value_text(site->graph, recipe), position_is_users(recipe->where) ? recipe->where : site->where});
  return value_bool(true);
}

static Value apply_recipe(const Site *site, const Value *arguments) {
  Elaborator *elaborator = site->scope->elaborator;
  elaborator->uses_default_recipe |= text_equal(arguments[0].word, "default");
  const char *name = text_equal(arguments[0].word, "default") ? elaborator->default_recipe : arguments[0].word;
  name = elaborator->forced_recipe ? elaborator->forced_recipe : name;
  const Definition *recipe = name ? module_find_recipe(elaborator->users_module, name) : NULL;
  if (!recipe) {
    site_fail(site, &arguments[0], "unknown recipe '%s'; the recipes are: %s",
              name ? name : value_text(site->graph, &arguments[0]),
              module_recipe_names(site->graph->arena, elaborator->users_module));
    return error;
  }
  Value *operands = NEW_ARRAY(site->graph->arena, Value, recipe->parameters.count);
  operands[0] = arguments[1];
  operands[1] = arguments[2];
  return elaborate_call(site->scope, recipe, operands, (Position){0});
}

static const Intrinsic intrinsics[] = {
    {"when", intrinsic_when, {"condition", "a", "b"}},
    {"not", negate, {"condition"}},
    {"same", same, {"a", "b"}},
    {"given", intrinsic_given, {"x"}},
    {"require", require, {"condition", "culprit", "message"}},
    {"type_of", type_of, {"x", "y=none", "z=none"}},
    {"is_fp8", is_fp8, {"x"}},
    {"is_wide", is_wide, {"x"}},
    {"largest", largest, {"type"}},
    {"shape_of", shape_of, {"x"}},
    {"rank_of", rank_of, {"x"}},
    {"size_of", size_of, {"x", "axis=all"}},
    {"split", split, {"x", "sizes", "axis=-1"}},
    {"_append", append, {"list", "item"}},
    {"_apply_recipe", apply_recipe, {"recipe", "x", "w"}},
    {"_check_recipe", check_recipe, {"recipe"}},
    {"state_for", state_for, {"tensor", "shape", "name"}},
    {"update", state_update, {"state", "value"}},
};

Module *intrinsics_module(Context *context) {
  Module *module = module_new(context->arena, NULL);
  module_add_ops(context, module);
  module_add_intrinsics(context, module, intrinsics, COUNT_OF(intrinsics));
  return module;
}
