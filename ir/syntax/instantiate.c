#include "ir/syntax/instantiate.h"
#include "ir/typecheck/typecheck.h"

static const Definition *choose_graph(Context *context, const Source *source, const Module *module, const char *name) {
  const Definition *chosen = NULL;
  Text names = text_new(context->arena);
  int count = 0;
  EACH (definition, module->definitions) {
    if ((*definition)->kind != DEFINITION_GRAPH)
      continue;
    count++;
    text_join(&names, ", ", (*definition)->name.text);
    if (!name || text_equal(name, (*definition)->name.text))
      chosen = *definition;
  }
  if (!count)
    fail_at(context, (Position){source, 1, 1, 0, 0},
            "this file has no graph; one starts with: graph name(x: bf16[M, K]) {");
  else if (!chosen)
    fail_usage(context, "%s has no graph '%s'; it has: %s", source->path, name, names.data);
  else if (!name && count > 1)
    fail_at(context, chosen->name.where, "this file has several graphs; pick one with --graph=NAME: %s", names.data);
  return context->error ? NULL : chosen;
}

static void add_dimension(Elaborator *elaborator, const char *name, Dim size) {
  Dimension *dimension = NEW(elaborator->graph->arena, Dimension);
  dimension->size = size;
  table_put(&elaborator->dimensions, elaborator->graph->arena, name, dimension);
}

// Every name in an input's shape that -D has not fixed is open.
static bool open_names_in(Elaborator *elaborator, const Expr *expr, bool last_axis) {
  Graph *graph = elaborator->graph;
  for (; expr->kind == EXPR_OPERATOR; expr = expr->arguments.items[0].value)
    if (expr->arguments.count == 2 && !open_names_in(elaborator, expr->arguments.items[1].value, last_axis))
      return false;
  if (expr->kind != EXPR_NAME)
    return true;
  const char *name = expr->name.text;
  const Dimension *known = table_find(&elaborator->dimensions, name);
  if (last_axis && (!known || !dim_is_fixed(known->size)))
    return fail_at(graph->context, expr->where,
                   "%s is a feature dimension (an input's last axis); fix it with -D %s=SIZE", name, name);
  if (known)
    return true;
  if (graph->open.count == MAX_OPEN_NAMES)
    return fail_at(graph->context, expr->where, "a graph has at most %d open dimensions; fix some with -D",
                   MAX_OPEN_NAMES);
  add_dimension(elaborator, name, dim_open(graph->open.count));
  graph->open.names[graph->open.count++] = name;
  return true;
}

static bool check_port_name(Context *context, Name name) {
  return !text_equal(name.text, "__metadata__") ||
         fail_at(context, name.where, "safetensors files reserve the name %s; choose another", name.text);
}

static bool add_input(Scope *scope, const Parameter *parameter) {
  Graph *graph = scope->elaborator->graph;
  const ArgumentList *axes = &parameter->shape->arguments;
  DType dtype;
  bool has_features = !dtype_parse(parameter->dtype.text, &dtype) || dtype != DTYPE_I32;
  for (int axis = 0; axis < axes->count; axis++)
    if (!open_names_in(scope->elaborator, axes->items[axis].value, has_features && axis == axes->count - 1))
      return false;
  Port port = {.name = parameter->name.text, .constant = text_equal(parameter->qualifier.text, "const")};
  port.role = text_equal(parameter->qualifier.text, "state") ? ROLE_STATE : ROLE_INPUT;
  table_claim_name(&scope->elaborator->port_names, graph->arena, port.name);
  if (parameter->qualifier.text && !port.constant && port.role != ROLE_STATE)
    return fail_at(graph->context, parameter->qualifier.where, "expected 'const', 'state', or an input's name and ':'");
  Scope dimensions_only = {.elaborator = scope->elaborator, .module = scope->module};
  Site site = scope_site(scope, parameter->dtype.where, NULL);
  Value dtype_word = value_word(parameter->dtype.text);
  Value sizes = elaborate_expression(&dimensions_only, parameter->shape);
  Shape shape;
  if (!expect_dtype(&site, &dtype_word, &dtype) || !expect_shape(&site, &sizes, &shape, NULL))
    return false;
  if (port.role == ROLE_STATE && !dim_is_fixed(shape_elements(&shape)))
    return site_fail(&site, &sizes, "state outlives a call, so its shape must be fixed with -D");
  if (dtype == DTYPE_BOOL)
    return site_fail(&site, NULL, "an input cannot be bool; pass a float and compare it");
  return check_port_name(graph->context, parameter->name) &&
         scope_bind(scope, parameter->name,
                    value_tensor(graph_add_input(graph, port, dtype, &shape, parameter->name.where)));
}

static bool add_outputs(Scope *scope, const ArgumentList *results) {
  Graph *graph = scope->elaborator->graph;
  Table returned = {0};
  EACH (result, *results) {
    const Expr *expr = result->value;
    if (expr->kind != EXPR_NAME)
      return fail_at(graph->context, expr->where, "an output needs a name: assign this, and return the name");
    if (table_find(&returned, expr->name.text))
      return fail_at(graph->context, expr->where, "'%s' is returned twice", expr->name.text);
    table_put(&returned, graph->arena, expr->name.text, expr);
    Site site = scope_site(scope, expr->where, NULL);
    Value value = elaborate_expression(scope, expr);
    Node *node = expect_tensor(&site, &value);
    if (!node || !check_plain_layout(&site, NULL, node) || !check_shared(&site, NULL, node) ||
        !check_port_name(graph->context, expr->name))
      return false;
    if (node->dtype == DTYPE_BOOL)
      return site_fail(&site, NULL, "an output cannot be bool; cast it to a float type");
    PUSH(graph->arena, graph->outputs, (Port){.name = expr->name.text, .node = node, .role = ROLE_OUTPUT});
  }
  return true;
}

static bool mentions(const Expr *expr, const char *name) {
  for (; expr->arguments.count; expr = expr->arguments.items[0].value)
    for (int i = 1; i < expr->arguments.count; i++)
      if (mentions(expr->arguments.items[i].value, name))
        return true;
  return expr->kind == EXPR_NAME && text_equal(expr->name.text, name);
}

// A -D for another graph of the same file is no mistake.
static bool check_define_used(const Elaborator *elaborator, const Module *module, const char *name) {
  const Dimension *dimension = table_find(&elaborator->dimensions, name);
  bool used = dimension->used;
  EACH (definition, module->definitions)
    EACH (parameter, (*definition)->parameters)
      used = used || (parameter->shape && mentions(parameter->shape, name));
  return used ||
         fail_usage(elaborator->graph->context, "-D %s: graph %s has no such dimension", name, elaborator->graph->name);
}

Elaborator *graph_instantiate(Context *context, const Source *source, const Module *module,
                              const Instantiation *choices) {
  const Definition *definition = choose_graph(context, source, module, choices->graph_name);
  const char *recipe = choices->recipe ? choices->recipe : "none";
  if (!definition ||
      (!module_find_recipe(module, recipe) && !fail_usage(context, "unknown recipe '%s'; the recipes are: %s", recipe,
                                                          module_recipe_names(context->arena, module))))
    return NULL;
  Elaborator *elaborator = NEW(context->arena, Elaborator);
  *elaborator = (Elaborator){.graph = graph_new(context, definition->name.text),
                             .users_module = module,
                             .default_recipe = recipe,
                             .forced_recipe = choices->forced_recipe};
  elaborator->graph->trains = choices->trains;
  Scope scope = {.elaborator = elaborator, .module = module};
  EACH (define, choices->defines)
    add_dimension(elaborator, define->name, dim_fixed(define->size));
  EACH (parameter, definition->parameters)
    if (!add_input(&scope, parameter))
      return NULL;
  EACH (result, definition->results)
    if (result->value->kind == EXPR_NAME)
      table_claim_name(&elaborator->port_names, context->arena, result->value->name.text);
  if (!elaborate_statements(&scope, &definition->statements) || !add_outputs(&scope, &definition->results))
    return NULL;
  if (!elaborator->graph->outputs.count)
    fail_at(context, definition->name.where, "graph %s must end in a return", definition->name.text);
  EACH (define, choices->defines)
    check_define_used(elaborator, module, define->name);
  return context->error ? NULL : elaborator;
}
