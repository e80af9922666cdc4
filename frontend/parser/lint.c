#include "frontend/parser/lint.h"

typedef struct {
  Context *context;
  const Module *module;
  Table everywhere; // Dimensions, and the words that mean something.
  const Definition *definition;
  Table variables;
  Names variable_names;
} Lint;

// A name that is not bound is a word. That is no mistake where the file's own code may give it a meaning.
typedef enum { KNOWN_NAMES, ANY_WORD } Allowed;

typedef void Visit(Lint *lint, Name name);

static void visit_names(Lint *lint, const Expr *expr, Visit *visit) {
  for (; expr->arguments.count; expr = expr->arguments.items[0].value)
    for (int i = 1; i < expr->arguments.count; i++)
      visit_names(lint, expr->arguments.items[i].value, visit);
  if (expr->kind == EXPR_NAME)
    visit(lint, expr->name);
}

static void allow_everywhere(Lint *lint, Name name) {
  table_put(&lint->everywhere, lint->context->arena, name.text, name.text);
}

static void declare(Lint *lint, Name name) {
  Arena *arena = lint->context->arena;
  table_put(&lint->variables, arena, name.text, arena_copy(arena, &name, sizeof name));
  PUSH(arena, lint->variable_names, name.text);
}

static void assign(Lint *lint, Name name) {
  const Name *earlier = table_find(&lint->variables, name.text);
  if (earlier)
    warn_at(lint->context, name.where, "'%s' is already defined on line %d; a name is assigned once", name.text,
            earlier->where.line);
  declare(lint, name);
}

static void check_name(const Lint *lint, Name name) {
  DType dtype;
  if (table_find(&lint->variables, name.text) || table_find(&lint->everywhere, name.text) ||
      dtype_parse(name.text, &dtype) || module_find_recipe(lint->module, name.text))
    return;
  Suggestion suggestion = {.misspelt = name.text};
  EACH (variable, lint->variable_names)
    suggestion_consider(&suggestion, *variable);
  warn_at(lint->context, name.where, "unknown name '%s'%s", name.text,
          suggestion_text(lint->context->arena, &suggestion));
}

static void check_expression(const Lint *lint, const Expr *expr, Allowed allowed);

static void check_argument(const Lint *lint, const Definition *callee, const char *parameter, const Expr *argument,
                           Allowed of_result) {
  const char *name = callee->name.text;
  bool is_own = callee->module == lint->module;
  if (!is_own && text_equal(parameter, "recipe") && argument->kind == EXPR_NAME &&
      !table_find(&lint->variables, argument->name.text))
    module_check_recipe(lint->context, lint->module, argument->name);
  else if (is_own || text_equal(name, "same") || text_equal(name, "require") || text_equal(parameter, "name"))
    check_expression(lint, argument, ANY_WORD);
  else
    check_expression(lint, argument, callee->native == intrinsic_when ? of_result : KNOWN_NAMES);
}

static void check_call(const Lint *lint, const Expr *call, Allowed allowed) {
  const Definition *callee = module_expect(lint->context, lint->module, call->name);
  const Expr **matched = callee ? definition_match_arguments(lint->context, callee, call) : NULL;
  if (!matched)
    return;
  if (callee == lint->definition)
    warn_at(lint->context, call->name.where, "%s: a func cannot call itself", call->name.text);
  for (int i = 0; i < callee->parameters.count; i++) {
    const Parameter *parameter = &callee->parameters.items[i];
    if (matched[i])
      check_argument(lint, callee, parameter->name.text, matched[i], allowed);
    else if (!parameter->fallback)
      warn_at(lint->context, call->name.where, "%s: the argument '%s' is missing", call->name.text,
              parameter->name.text);
  }
}

// A flat chain of operators leans left and may be very long, so a loop walks its left operands.
static void check_expression(const Lint *lint, const Expr *expr, Allowed allowed) {
  for (; expr->kind == EXPR_OPERATOR; expr = expr->arguments.items[0].value, allowed = KNOWN_NAMES)
    if (expr->arguments.count == 2)
      check_expression(lint, expr->arguments.items[1].value, KNOWN_NAMES);
  if (lint->context->warnings.count == MOST_WARNINGS)
    return;
  if (expr->kind == EXPR_CALL)
    check_call(lint, expr, allowed);
  else if (expr->kind == EXPR_NAME && allowed == KNOWN_NAMES)
    check_name(lint, expr->name);
  else if (expr->kind == EXPR_LIST)
    EACH (item, expr->arguments)
      check_expression(lint, item->value, allowed);
}

static void check_input(const Lint *lint, const Parameter *input) {
  DType dtype;
  const char *qualifier = input->qualifier.text;
  if (qualifier && !text_equal(qualifier, "const") && !text_equal(qualifier, "state"))
    warn_at(lint->context, input->qualifier.where, "expected 'const', 'state', or an input's name and ':'");
  if (!dtype_parse(input->dtype.text, &dtype))
    warn_at(lint->context, input->dtype.where, "unknown type '%s'", input->dtype.text);
}

static void check_definition(Lint lint, const Definition *definition) {
  const Definition *owner = lint.definition = definition;
  if (definition->kind == DEFINITION_GRADIENT) {
    owner = module_find(lint.module, definition->name.text);
    declare(&lint, (Name){"result", definition->name.where});
    declare(&lint, (Name){"result.grad", definition->name.where});
  }
  EACH (parameter, owner->parameters) {
    if (parameter->fallback)
      check_expression(&lint, parameter->fallback, ANY_WORD);
    if (parameter->shape)
      check_input(&lint, parameter);
    declare(&lint, parameter->name);
  }
  EACH (statement, definition->statements) {
    check_expression(&lint, statement->value, KNOWN_NAMES);
    EACH (target, statement->targets)
      assign(&lint, *target);
  }
  EACH (result, definition->results)
    check_expression(&lint, result->value, KNOWN_NAMES);
}

static void check_rule(Lint lint, const Rule *rule) {
  visit_names(&lint, rule->pattern, declare);
  declare(&lint, (Name){.text = "used_once"});
  EACH (guard, rule->guards)
    check_expression(&lint, guard->value, KNOWN_NAMES);
  check_expression(&lint, rule->replacement, KNOWN_NAMES);
}

// A route's `name` is a new dimension.
static void allow_name_of_route(Lint *lint, const Expr *call) {
  enum { PLACE_OF_NAME = 2 };
  for (int i = 0; i < call->arguments.count; i++) {
    const Argument *argument = &call->arguments.items[i];
    if (argument->label.text ? text_equal(argument->label.text, "name") : i == PLACE_OF_NAME)
      visit_names(lint, argument->value, allow_everywhere);
  }
}

// A word that the file compares something with, or gives to a route, is one of its own.
static void allow_own_words(Lint *lint, const Expr *expr) {
  for (; expr->arguments.count; expr = expr->arguments.items[0].value) {
    if (expr->kind == EXPR_CALL && text_equal(expr->name.text, "same") && expr->arguments.count == 2)
      visit_names(lint, expr->arguments.items[1].value, allow_everywhere);
    if (expr->kind == EXPR_CALL &&
        (text_equal(expr->name.text, "route") || text_equal(expr->name.text, "route_by_ends")))
      allow_name_of_route(lint, expr);
    for (int i = 1; i < expr->arguments.count; i++)
      allow_own_words(lint, expr->arguments.items[i].value);
  }
}

static void find_known_names(Lint *lint, DefineList defines) {
  static const char *const words[] = {"all", "default", "false", "inf", "nan", "none", "tanh", "true"};
  for (int i = 0; i < COUNT_OF(words); i++)
    allow_everywhere(lint, (Name){.text = words[i]});
  EACH (define, defines)
    allow_everywhere(lint, (Name){.text = define->name});
  EACH (definition, lint->module->definitions) {
    EACH (parameter, (*definition)->parameters)
      if (parameter->shape)
        visit_names(lint, parameter->shape, allow_everywhere);
    EACH (statement, (*definition)->statements)
      allow_own_words(lint, statement->value);
    EACH (result, (*definition)->results)
      allow_own_words(lint, result->value);
  }
}

void lint_module(Context *context, const Module *module, DefineList defines) {
  Lint lint = {.context = context, .module = module};
  find_known_names(&lint, defines);
  context->only_warns = true;
  EACH (definition, module->definitions)
    check_definition(lint, *definition);
  EACH (rule, module->rules)
    check_rule(lint, rule);
  context->only_warns = false;
}
