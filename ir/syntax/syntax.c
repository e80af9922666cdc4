#include "ir/syntax/syntax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

Module *module_new(Arena *arena, const Module *parent) {
  Module *module = NEW(arena, Module);
  module->parent = parent;
  return module;
}

bool module_add(Context *context, Module *module, Definition *definition) {
  // Graphs and gradients cannot be called, so they may share a func's name.
  const char *name = definition->name.text;
  const char *key = definition->kind == DEFINITION_GRAPH      ? arena_format(context->arena, "graph %s", name)
                    : definition->kind == DEFINITION_GRADIENT ? arena_format(context->arena, "gradient %s", name)
                                                              : name;
  const Definition *earlier = table_find(&module->callables, key);
  if (earlier)
    return fail_at(context, definition->name.where, "'%s' is already defined on line %d", name,
                   earlier->name.where.line);
  EACH (parameter, definition->parameters) {
    if (definition_find_parameter(definition, parameter->name.text) >= 0)
      return fail_at(context, parameter->name.where, "%s has two %s named '%s'", name,
                     definition->kind == DEFINITION_GRAPH ? "inputs" : "parameters", parameter->name.text);
    table_put(&definition->parameters_by_name, context->arena, parameter->name.text, parameter);
  }
  definition->module = module;
  table_put(&module->callables, context->arena, key, definition);
  PUSH(context->arena, module->definitions, definition);
  return true;
}

static Parameter parse_parameter(Arena *arena, const char *spelling) {
  size_t length = strcspn(spelling, "=");
  Parameter parameter = {.name.text = arena_copy(arena, spelling, length)};
  if (spelling[length]) {
    const char *fallback = spelling + length + 1;
    parameter.fallback = NEW(arena, Expr);
    parameter.fallback->kind = isalpha((unsigned char)*fallback) ? EXPR_STRING : EXPR_INTEGER;
    parameter.fallback->name.text = fallback;
    parameter.fallback->number = strtod(fallback, NULL);
  }
  return parameter;
}

static void add_primitive(Context *context, Module *module, Definition primitive, const char *const *parameters) {
  for (; *parameters; parameters++)
    PUSH(context->arena, primitive.parameters, parse_parameter(context->arena, *parameters));
  module_add(context, module, arena_copy(context->arena, &primitive, sizeof primitive));
}

void module_add_ops(Context *context, Module *module) {
  for (Op op = 0; op < OP_COUNT; op++)
    if (op_parameter_count(op))
      add_primitive(context, module, (Definition){.kind = DEFINITION_OP, .name.text = ops[op].name, .op = op},
                    ops[op].parameters);
}

void module_add_intrinsics(Context *context, Module *module, const Intrinsic *intrinsics, int count) {
  for (const Intrinsic *it = intrinsics; it < intrinsics + count; it++)
    add_primitive(context, module, (Definition){.kind = DEFINITION_NATIVE, .name.text = it->name, .native = it->native},
                  it->parameters);
}

const Definition *module_find(const Module *module, const char *name) {
  const Definition *found = table_find(&module->callables, name);
  bool is_private = *name == '_' && module->is_users;
  while (!found && !is_private && (module = module->parent))
    found = table_find(&module->callables, name);
  return found;
}

const Definition *module_expect(Context *context, const Module *module, Name name) {
  const Definition *found = module_find(module, name.text);
  if (found)
    return found;
  Suggestion suggestion = {.misspelt = name.text};
  for (const Module *visible = module; visible; visible = visible->parent)
    EACH (definition, visible->definitions)
      if ((*definition)->kind != DEFINITION_GRAPH && (*definition)->kind != DEFINITION_GRADIENT &&
          module_find(module, (*definition)->name.text))
        suggestion_consider(&suggestion, (*definition)->name.text);
  fail_at(context, name.where, "unknown function '%s'%s", name.text, suggestion_text(context->arena, &suggestion));
  return NULL;
}

const Definition *module_find_recipe(const Module *module, const char *name) {
  for (; module; module = module->parent) {
    const Definition *found = table_find(&module->callables, name);
    if (found && found->kind == DEFINITION_RECIPE)
      return found;
  }
  return NULL;
}

const Definition *module_find_gradient(Arena *arena, const Module *module, const char *name) {
  return table_find(&module->callables, arena_format(arena, "gradient %s", name));
}

const char *module_recipe_names(Arena *arena, const Module *module) {
  Text names = text_new(arena);
  for (; module; module = module->parent)
    EACH (definition, module->definitions)
      if ((*definition)->kind == DEFINITION_RECIPE)
        text_join(&names, ", ", (*definition)->name.text);
  return names.data;
}

void module_check_recipe(Context *context, const Module *module, Name name) {
  if (!text_equal(name.text, "default") && !module_find_recipe(module, name.text))
    warn_at(context, name.where, "unknown recipe '%s'; the recipes are: %s", name.text,
            module_recipe_names(context->arena, module));
}

int definition_find_parameter(const Definition *definition, const char *name) {
  const Parameter *found = table_find(&definition->parameters_by_name, name);
  return found ? (int)(found - definition->parameters.items) : -1;
}

static bool check_gradient(Context *context, const Definition *gradient) {
  Name name = gradient->name;
  const Definition *owner = module_find(gradient->module, name.text);
  if (!owner || (owner->module != gradient->module && position_is_users(name.where)))
    return fail_at(context, name.where, "this file has no func or recipe '%s' to give a gradient to", name.text);
  EACH (parameter, gradient->parameters)
    if (definition_find_parameter(owner, parameter->name.text) < 0)
      return fail_at(context, parameter->name.where, "%s has no parameter '%s'", name.text, parameter->name.text);
  return gradient->results.count == gradient->parameters.count ||
         fail_at(context, name.where, "this gradient names %d of the parameters, but returns %d results",
                 gradient->parameters.count, gradient->results.count);
}

bool module_check(Context *context, const Module *module) {
  EACH (item, module->definitions) {
    const Definition *definition = *item;
    if (definition->kind == DEFINITION_GRADIENT && !check_gradient(context, definition))
      return false;
    if (definition->kind == DEFINITION_RECIPE && definition->parameters.count < 2)
      return fail_at(context, definition->name.where, "a recipe's first two parameters are x and w");
  }
  return true;
}

int definition_parameter_index(Context *context, const Definition *callee, const Expr *call, int argument_index) {
  const Argument *argument = &call->arguments.items[argument_index];
  const char *name = callee->name.text;
  int count = callee->parameters.count;
  if (!argument->label.text) {
    if (argument_index > 0 && argument[-1].label.text)
      fail_at(context, argument->value->where, "%s: a positional argument cannot follow a named one", name);
    else if (argument_index >= count)
      fail_at(context, argument->value->where, "%s takes at most %d argument%s", name, count, count == 1 ? "" : "s");
    else
      return argument_index;
    return -1;
  }
  int index = definition_find_parameter(callee, argument->label.text);
  if (index >= 0)
    return index;
  Text names = text_new(context->arena);
  EACH (parameter, callee->parameters)
    text_join(&names, ", ", parameter->name.text);
  fail_at(context, argument->label.where, "%s(%s) has no parameter '%s'", name, names.data, argument->label.text);
  return -1;
}

const Expr **definition_match_arguments(Context *context, const Definition *callee, const Expr *call) {
  const Expr **matched = NEW_ARRAY(context->arena, const Expr *, callee->parameters.count);
  for (int i = 0; i < call->arguments.count; i++) {
    const Argument *argument = &call->arguments.items[i];
    int index = definition_parameter_index(context, callee, call, i);
    if (index >= 0 && matched[index])
      fail_at(context, argument->label.where, "%s: '%s' is given twice", call->name.text, argument->label.text);
    if (index < 0 || matched[index])
      return NULL;
    matched[index] = argument->value;
  }
  return matched;
}
