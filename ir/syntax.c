#include "ir/syntax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

Module *module_new(Arena *arena, const Module *parent) {
  Module *module = NEW(arena, Module);
  module->parent = parent;
  return module;
}

bool module_add(Context *context, Module *module, Definition *definition) {
  // Graphs cannot be called, so one may share its name with a func.
  const char *name = definition->name.text;
  const char *key = definition->kind == DEFINITION_GRAPH ? arena_format(context->arena, "graph %s", name) : name;
  const Definition *earlier = table_find(&module->callables, key);
  if (earlier)
    return fail_at(context, definition->name.where, "'%s' is already defined on line %d", name,
                   earlier->name.where.line);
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
    if (ops[op].class != CLASS_LEAF)
      add_primitive(context, module, (Definition){.kind = DEFINITION_OP, .name.text = ops[op].name, .op = op},
                    ops[op].parameters);
}

void module_add_intrinsics(Context *context, Module *module, const Intrinsic *intrinsics, int count) {
  for (const Intrinsic *it = intrinsics; it < intrinsics + count; it++)
    add_primitive(context, module, (Definition){.kind = DEFINITION_NATIVE, .name.text = it->name, .native = it->native},
                  it->parameters);
}

const Definition *module_find(const Module *module, const char *name) {
  const Definition *found = NULL;
  for (; module && !found; module = module->parent)
    found = table_find(&module->callables, name);
  return found;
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
  for (int i = 0; i < count; i++)
    if (text_equal(callee->parameters.items[i].name.text, argument->label.text))
      return i;
  Text names = text_new(context->arena);
  EACH (parameter, callee->parameters)
    text_join(&names, ", ", parameter->name.text);
  fail_at(context, argument->label.where, "%s(%s) has no parameter '%s'", name, names.data, argument->label.text);
  return -1;
}
