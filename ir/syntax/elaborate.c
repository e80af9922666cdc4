#include "ir/syntax/elaborate.h"

#include <math.h>
#include <string.h>

#include "ir/typecheck/typecheck.h"

// Nesting and call depth each stop at MAX_NESTING. This bounds their product, and with it the C stack.
enum { MAX_EVALUATION_DEPTH = 5 * MAX_NESTING, LONGEST_QUALIFIER = 32 };

static const Value error = {.kind = VALUE_ERROR};

static Context *context_of(const Scope *scope) { return scope->elaborator->graph->context; }

bool scope_bind(Scope *scope, Name name, Value value) {
  Arena *arena = context_of(scope)->arena;
  if (scope_find(scope, name.text))
    EACH (earlier, scope->names)
      if (text_equal(earlier->text, name.text))
        return fail_at(context_of(scope), name.where, "'%s' is already defined on line %d; a name is assigned once",
                       name.text, earlier->where.line);
  table_put(&scope->variables, arena, name.text, arena_copy(arena, &value, sizeof value));
  PUSH(arena, scope->names, name);
  return true;
}

const Value *scope_find(const Scope *scope, const char *name) { return table_find(&scope->variables, name); }

static const char *suggest_variable(const Scope *innermost, const char *misspelt) {
  Arena *arena = context_of(innermost)->arena;
  Suggestion suggestion = {.misspelt = misspelt};
  for (const Scope *scope = innermost; scope; scope = scope->caller)
    EACH (name, scope->names)
      if (position_is_users(name->where))
        suggestion_consider(&suggestion, name->text);
  return suggestion_text(arena, &suggestion);
}

Site scope_site(const Scope *scope, Position where, const char *callee) {
  bool users = position_is_users(where);
  return (Site){scope->elaborator->graph, users ? where : scope->blamed_where,
                users || !scope->blamed_callee ? callee : scope->blamed_callee, suggest_variable, scope};
}

static Value evaluate_name(const Scope *scope, Name name) {
  const Value *variable = scope_find(scope, name.text);
  if (variable) {
    Value value = *variable;
    if (value.kind != VALUE_WORD && position_is_users(name.where))
      value.word = name.text;
    return value;
  }
  Dimension *dimension = position_is_users(name.where) ? table_find(&scope->elaborator->dimensions, name.text) : NULL;
  if (dimension) {
    dimension->used = true;
    return value_size(dimension->size);
  }
  const Routing *routing = table_find(&scope->elaborator->graph->routing_by_name, name.text);
  if (routing && position_is_users(name.where))
    return value_size(dim_routed(routing));
  if (text_equal(name.text, "inf") || text_equal(name.text, "nan"))
    return value_tensor(graph_literal(scope->elaborator->graph, *name.text == 'i' ? INFINITY : NAN));
  return value_word(name.text);
}

static Value evaluate_all(Scope *scope, const ArgumentList *expressions) {
  Value *items = NEW_ARRAY(context_of(scope)->arena, Value, expressions->count);
  for (int i = 0; i < expressions->count; i++) {
    items[i] = elaborate_expression(scope, expressions->items[i].value);
    if (items[i].kind == VALUE_ERROR)
      return error;
  }
  return (Value){.kind = VALUE_LIST, .items = items, .count = expressions->count};
}

// Sizes stay exact while they can, so that `2 * H` serves as a dimension.
static bool fold_sizes(Op op, Dim a, Dim b, Dim *result) {
  switch (op) {
  case OP_ADD: return dim_add(a, b, result);
  case OP_SUB: return dim_add(a, dim_negate(b), result);
  case OP_DIV: return a.factor && dim_divide(a, b, result);
  case OP_MUL: *result = dim_multiply(a, b); return result->factor != INT64_MAX;
  default: return false;
  }
}

static Value apply_operator(const Scope *scope, const Expr *expr, Value left, Value right) {
  Graph *graph = scope->elaborator->graph;
  Value folded = {.kind = VALUE_SIZE, .computed = true};
  if (left.kind == VALUE_SIZE && right.kind == VALUE_SIZE && fold_sizes(expr->op, left.size, right.size, &folded.size))
    return folded;
  if (expr->op == OP_NEG && left.kind == VALUE_SIZE)
    return (Value){.kind = VALUE_SIZE, .size = dim_negate(left.size), .computed = left.computed};
  if (expr->op == OP_NEG && left.kind == VALUE_TENSOR && left.node->op == OP_LITERAL)
    return value_tensor(graph_literal(graph, -left.node->attributes.literal));
  Site site = scope_site(scope, expr->name.where, arena_format(graph->arena, "'%s'", ops[expr->op].symbol));
  return value_tensor(op_apply(&site, expr->op, (Value[]){left, right}));
}

// `a + b + c + ...` leans left and may be very long, so its left operands are walked by a loop, not by recursion.
static Value evaluate_operators(Scope *scope, const Expr *expr) {
  LIST(const Expr *) spine = {0};
  for (; expr->kind == EXPR_OPERATOR; expr = expr->arguments.items[0].value)
    PUSH(context_of(scope)->arena, spine, expr);
  Value value = elaborate_expression(scope, expr);
  while (spine.count && value.kind != VALUE_ERROR) {
    expr = spine.items[--spine.count];
    bool binary = expr->arguments.count == 2;
    Value right = binary ? elaborate_expression(scope, expr->arguments.items[1].value) : error;
    value = binary && right.kind == VALUE_ERROR ? error : apply_operator(scope, expr, value, right);
    value.where = expr->where;
  }
  return value;
}

static bool check_call_depth(const Scope *scope, const Definition *callee, const Site *site) {
  if (scope->call_depth >= MAX_NESTING)
    return site_fail(site, NULL, "calls are nested more than %d deep", MAX_NESTING);
  for (const Scope *active = scope; active; active = active->caller)
    if (active->function == callee)
      return site_fail(site, NULL, "a func cannot call itself, directly or through others");
  return true;
}

static Value inline_function(Scope *inner, Value *arguments) {
  const Definition *function = inner->function;
  for (int i = 0; i < function->parameters.count; i++) {
    const Parameter *parameter = &function->parameters.items[i];
    // A default may name an earlier parameter.
    if (arguments[i].kind == VALUE_ERROR)
      arguments[i] = elaborate_expression(inner, parameter->fallback);
    if (arguments[i].kind == VALUE_ERROR || !scope_bind(inner, parameter->name, arguments[i]))
      return error;
  }
  if (!elaborate_statements(inner, &function->statements))
    return error;
  return function->results.count == 1 ? elaborate_expression(inner, function->results.items[0].value)
                                      : evaluate_all(inner, &function->results);
}

// Equal calls of a library func share one mark, so their gradient is evaluated once, on the sum of what reaches them.
// Recipes and users' funcs do not: their gradients need not be linear, since they may quantise.
static Value mark_call(const Site *site, Call call, Value result) {
  Elaborator *elaborator = site->scope->elaborator;
  Arena *arena = site->graph->arena;
  if (result.kind == VALUE_LIST) {
    site_fail(site, NULL, "a func with a gradient returns one tensor, not %s", value_text(site->graph, &result));
    return error;
  }
  if (result.kind != VALUE_TENSOR || node_is_literal(result.node))
    return result;
  Text key = text_new(arena);
  text_print(&key, "%p %d", (const void *)call.function, result.node->id);
  for (const Value *argument = call.arguments; argument < call.arguments + call.function->parameters.count; argument++)
    text_print(&key, " %d %s", argument->node ? argument->node->id : -1, value_text(site->graph, argument));
  bool shares = call.function->kind == DEFINITION_FUNC && !position_is_users(call.function->name.where);
  Node *mark = shares ? table_find(&elaborator->call_results, key.data) : NULL;
  if (!mark) {
    mark = graph_intern(site->graph, &(Node){.op = OP_CALL,
                                             .dtype = result.node->dtype,
                                             .shape = result.node->shape,
                                             .operand_count = 1,
                                             .operands = {result.node},
                                             .attributes.index = elaborator->calls.count,
                                             .where = site->where});
    call.result = mark;
    PUSH(arena, elaborator->calls, call);
    table_put(&elaborator->call_results, arena, key.data, mark);
  }
  return value_tensor(mark);
}

Value elaborate_call(const Scope *scope, const Definition *callee, Value *arguments, Position where) {
  Site site = scope_site(scope, where, callee->name.text);
  for (int i = 0; i < callee->parameters.count; i++) {
    const Parameter *parameter = &callee->parameters.items[i];
    if (arguments[i].kind == VALUE_ERROR && !parameter->fallback) {
      site_fail(&site, NULL, "the argument '%s' is missing", parameter->name.text);
      return error;
    }
    if (arguments[i].kind == VALUE_ERROR && (callee->kind == DEFINITION_OP || callee->kind == DEFINITION_NATIVE))
      arguments[i] = elaborate_expression(&(Scope){.elaborator = scope->elaborator}, parameter->fallback);
  }
  if (callee->kind == DEFINITION_OP)
    return value_tensor(op_apply(&site, callee->op, arguments));
  if (callee->kind == DEFINITION_NATIVE)
    return callee->native(&site, arguments);
  if (!check_call_depth(scope, callee, &site))
    return error;
  Scope inner = {.elaborator = scope->elaborator,
                 .module = callee->module,
                 .function = callee,
                 .caller = scope,
                 .call_depth = scope->call_depth + 1,
                 .blamed_where = site.where,
                 .blamed_callee = site.callee};
  Value result = inline_function(&inner, arguments);
  Graph *graph = site.graph;
  const Definition *gradient = graph->trains && !scope->elaborator->is_differentiated
                                   ? module_find_gradient(graph->arena, callee->module, callee->name.text)
                                   : NULL;
  return gradient && result.kind != VALUE_ERROR
             ? mark_call(&site, (Call){callee, gradient, .arguments = arguments}, result)
             : result;
}

// Only the chosen branch is evaluated: the other may use an argument that was not given.
static Value evaluate_when(Scope *scope, const Expr *call, const Expr *const *arguments) {
  Site site = scope_site(scope, call->name.where, "when");
  Value condition = elaborate_expression(scope, arguments[0]);
  bool truth;
  return expect_bool(&site, &condition, &truth) ? elaborate_expression(scope, arguments[truth ? 1 : 2]) : error;
}

Value intrinsic_when(const Site *site, const Value *arguments) {
  bool truth;
  return expect_bool(site, &arguments[0], &truth) ? arguments[truth ? 1 : 2] : error;
}

Value intrinsic_given(const Site *site, const Value *arguments) {
  (void)site;
  return value_bool(!value_is_word(&arguments[0], "none"));
}

static Value evaluate_call(Scope *scope, const Expr *call) {
  const Definition *callee = module_expect(context_of(scope), scope->module, call->name);
  const Expr **matched = callee ? definition_match_arguments(context_of(scope), callee, call) : NULL;
  if (!matched)
    return error;
  if (callee->native == intrinsic_when && call->arguments.count == 3)
    return evaluate_when(scope, call, matched);
  Value *arguments = NEW_ARRAY(context_of(scope)->arena, Value, callee->parameters.count);
  for (int i = 0; i < callee->parameters.count; i++)
    if (matched[i] && (arguments[i] = elaborate_expression(scope, matched[i])).kind == VALUE_ERROR)
      return error;
  // An unknown name evaluates to a word, so `given` of a misspelt parameter would silently be true.
  if (callee->native == intrinsic_given && matched[0] && matched[0]->kind == EXPR_NAME &&
      !scope_find(scope, matched[0]->name.text) && !value_is_word(arguments, "none")) {
    Site site = scope_site(scope, call->name.where, "given");
    if (!expect_tensor(&site, arguments))
      return error;
  }
  return elaborate_call(scope, callee, arguments, call->name.where);
}

static Value evaluate(Scope *scope, const Expr *expr) {
  switch (expr->kind) {
  case EXPR_NUMBER: return value_tensor(graph_literal(scope->elaborator->graph, (float)expr->number));
  case EXPR_INTEGER: return value_integer((int64_t)expr->number);
  case EXPR_STRING: return value_word(expr->name.text);
  case EXPR_NAME: return evaluate_name(scope, expr->name);
  case EXPR_LIST: return evaluate_all(scope, &expr->arguments);
  case EXPR_OPERATOR: return evaluate_operators(scope, expr);
  case EXPR_CALL: return evaluate_call(scope, expr);
  }
  return error;
}

Value elaborate_expression(Scope *scope, const Expr *expr) {
  Elaborator *elaborator = scope->elaborator;
  elaborator->steps += expr->kind == EXPR_CALL || expr->kind == EXPR_OPERATOR;
  if (elaborator->steps > MAX_NODES || elaborator->depth >= MAX_EVALUATION_DEPTH) {
    Site site = scope_site(scope, expr->where, NULL);
    if (elaborator->steps > MAX_NODES)
      site_fail(&site, NULL, "inlining takes more than %d steps", MAX_NODES);
    else
      site_fail(&site, NULL, "expressions and calls together are nested more than %d deep", MAX_EVALUATION_DEPTH);
    return error;
  }
  elaborator->depth++;
  Value value = evaluate(scope, expr);
  elaborator->depth--;
  // An unknown name is blamed where it was written, however far it is passed on.
  if (position_is_users(expr->where) && !(value.kind == VALUE_WORD && position_is_users(value.where)))
    value.where = expr->where;
  return value;
}

// A library func's variable is named after the func's first argument: its `scale` becomes `w1.scale`.
static const char *qualified_name(const Scope *scope, Name name) {
  const Value *subject = scope->function && !position_is_users(name.where) && scope->names.count
                             ? scope_find(scope, scope->names.items[0].text)
                             : NULL;
  if (subject && subject->count)
    subject = subject->items;
  const char *qualifier = subject && subject->node ? node_name_behind(subject->node) : NULL;
  bool qualifies = qualifier && strlen(qualifier) < LONGEST_QUALIFIER && !strchr(name.text, '.');
  return qualifies ? arena_format(context_of(scope)->arena, "%s.%s", qualifier, name.text) : name.text;
}

// The user's names win over the library's, and the graph's over a func's. Inputs keep theirs.
static void name_node(const Scope *scope, Name name, Node *node) {
  bool graph_level = !scope->function && position_is_users(name.where);
  while (node->op == OP_CALL)
    node = node->operands[0];
  if (node_class(node) == CLASS_LEAF || (node->name && !graph_level))
    return;
  node->name = qualified_name(scope, name);
  node->is_users = position_is_users(name.where);
}

static bool assign(Scope *scope, Name name, Value value) {
  DType dtype;
  bool stray_word = value.kind == VALUE_WORD && position_is_users(name.where) && !dtype_parse(value.word, &dtype) &&
                    !value_is_word(&value, "true") && !value_is_word(&value, "false") && !scope->function;
  Site site = scope_site(scope, name.where, NULL);
  if (stray_word && !expect_tensor(&site, &value))
    return false;
  if (value.kind == VALUE_TENSOR)
    name_node(scope, name, value.node);
  return scope_bind(scope, name, value);
}

bool elaborate_statements(Scope *scope, const StatementList *statements) {
  EACH (statement, *statements) {
    Value value = elaborate_expression(scope, statement->value);
    const NameList *targets = &statement->targets;
    if (value.kind == VALUE_ERROR)
      return false;
    if (!targets->count && value.kind != VALUE_WORD)
      return fail_at(context_of(scope), statement->value->where, "this result is unused; assign it to a name");
    int results = value.kind == VALUE_LIST ? value.count : 1;
    if (targets->count > 1 && results != targets->count)
      return fail_at(context_of(scope), statement->value->where, "this gives %d result%s for %d names", results,
                     results == 1 ? "" : "s", targets->count);
    for (int i = 0; i < targets->count; i++)
      if (!assign(scope, targets->items[i], targets->count > 1 ? value.items[i] : value))
        return false;
  }
  return true;
}
