#include "passes/rewrite/rewrite.h"

#include <math.h>

#include "ir/syntax/elaborate.h"
#include "ir/typecheck/typecheck.h"

enum { MAX_ROUNDS = 100, MAX_BINDINGS = LARGEST_PATTERN * MAX_PARAMETERS, MOST_GROWTH = 100, MAX_SWAPS = 8 };

typedef struct {
  Graph *graph;
  const Rewriting *job;
  const Rule *last_fired;
} Rewriter;

typedef struct {
  const Rewriter *rewriter;
  const Rule *rule;
  unsigned swaps; // Bit i: the i-th commutative op met takes its operands the other way round.
  int commutative_ops;
  int count;
  Name *names;
  Value *values;
} Match;

bool pattern_name_is_constant(const char *name) {
  static const char *const words[] = {"true", "false", "all", "none", "inf", "nan"};
  DType dtype;
  bool is_constant = dtype_parse(name, &dtype);
  for (int i = 0; i < COUNT_OF(words); i++)
    is_constant |= text_equal(name, words[i]);
  return is_constant;
}

const Definition *rule_find_op(const Module *module, const char *name) {
  while (module->parent)
    module = module->parent;
  return module_find(module, name);
}

static bool match_value(Match *match, const Expr *pattern, const Value *value);

static bool match_number(double number, const Value *value) {
  if (value->kind == VALUE_SIZE)
    return dim_is_fixed(value->size) && (double)value->size.factor == number;
  return value->kind == VALUE_TENSOR && value->node->op == OP_LITERAL &&
         (isnan(number) ? isnan(value->node->attributes.literal) : value->node->attributes.literal == (float)number);
}

static bool match_name(Match *match, Name name, const Value *value) {
  DType dtype;
  if (text_equal(name.text, "_"))
    return true;
  if (dtype_parse(name.text, &dtype))
    return value_is_word(value, dtypes[dtype].name);
  if (text_equal(name.text, "inf") || text_equal(name.text, "nan"))
    return match_number(*name.text == 'i' ? INFINITY : NAN, value);
  if (pattern_name_is_constant(name.text))
    return value_is_word(value, name.text);
  for (int i = 0; i < match->count; i++)
    if (text_equal(match->names[i].text, name.text))
      return value_equal(&match->values[i], value);
  match->names[match->count] = name;
  match->values[match->count++] = *value;
  return true;
}

// An argument that the pattern leaves out must have its default.
static bool match_op(Match *match, const Expr *pattern, const Node *node) {
  if (!text_equal(pattern->name.text, ops[node->op].name) || node_class(node) == CLASS_LEAF)
    return false;
  const Graph *graph = match->rewriter->graph;
  const Definition *op = rule_find_op(match->rule->module, pattern->name.text);
  Value arguments[MAX_PARAMETERS];
  bool mentioned[MAX_PARAMETERS] = {0};
  op_arguments(graph, node, arguments);
  bool swapped = ops[node->op].flags & COMMUTES && match->commutative_ops < MAX_SWAPS &&
                 match->swaps >> match->commutative_ops++ & 1;
  for (int i = 0; i < pattern->arguments.count; i++) {
    int index = definition_parameter_index(graph->context, op, pattern, i);
    if (index < 0 || !match_value(match, pattern->arguments.items[i].value, &arguments[index ^ swapped]))
      return false;
    mentioned[index] = true;
  }
  for (int i = 0; i < op_parameter_count(node->op); i++)
    if (!mentioned[i] && !text_equal(value_text(graph, &arguments[i]), op_default(node->op, i)))
      return false;
  return true;
}

static bool match_value(Match *match, const Expr *pattern, const Value *value) {
  const Expr *first = pattern->arguments.count ? pattern->arguments.items[0].value : NULL;
  if (pattern->kind == EXPR_NAME)
    return match_name(match, pattern->name, value);
  if (pattern->kind == EXPR_NUMBER || pattern->kind == EXPR_INTEGER)
    return match_number(pattern->number, value);
  if (pattern->kind == EXPR_OPERATOR && pattern->op == OP_NEG && first &&
      (first->kind == EXPR_NUMBER || first->kind == EXPR_INTEGER))
    return match_number(-first->number, value);
  if (pattern->kind == EXPR_OPERATOR && pattern->op == OP_NEG && first && text_equal(first->name.text, "inf"))
    return match_number(-INFINITY, value);
  return value->kind == VALUE_TENSOR && match_op(match, pattern, value->node);
}

static bool bind_all(Scope *scope, const Match *match, const Node *node) {
  const Rewriter *rewriter = match->rewriter;
  const Node *first = node->operands[0];
  bool used_once = first && graph_used_once(rewriter->graph, first);
  bool ok = scope_bind(scope, (Name){.text = "used_once"}, value_bool(used_once));
  for (int i = 0; i < rewriter->job->fact_count; i++)
    ok = ok &&
         scope_bind(scope, (Name){.text = rewriter->job->facts[i].name}, value_bool(rewriter->job->facts[i].holds));
  for (int i = 0; i < match->count; i++)
    ok = ok && scope_bind(scope, match->names[i], match->values[i]);
  return ok;
}

// The replacement; `node` itself if a guard fails; NULL after an error.
static Node *instantiate(const Match *match, Node *node) {
  const Rule *rule = match->rule;
  Graph *graph = match->rewriter->graph;
  int ports = graph->inputs.count + graph->outputs.count;
  Elaborator elaborator = {
      .graph = graph, .users_module = rule->module, .default_recipe = "none", .is_differentiated = true};
  Scope scope = {.elaborator = &elaborator, .module = rule->module, .blamed_where = node->where};
  scope.blamed_callee = arena_format(graph->arena, "rule %s", rule->name.text);
  Site site = scope_site(&scope, rule->name.where, scope.blamed_callee);
  if (!bind_all(&scope, match, node))
    return NULL;
  EACH (guard, rule->guards) {
    Value verdict = elaborate_expression(&scope, guard->value);
    bool holds;
    if (!expect_bool(&site, &verdict, &holds))
      return NULL;
    Position at = guard->value->where;
    if (!holds && position_is_users(at))
      remark(graph, (Remark){REMARK_MISSED, rule->name.text, .where = node->where},
             "the pattern matches, but %.*s is false", at.length, at.source->text + at.offset);
    if (!holds)
      return node;
  }
  Value value = elaborate_expression(&scope, rule->replacement);
  Node *result = expect_tensor(&site, &value);
  if (result && node_is_literal(result))
    result = build_cast(&site, result, DTYPE_F32);
  if (result && !node_same_type(result, node))
    site_fail(&site, NULL, "it turns %s into %s", node_type_text(graph, node), node_type_text(graph, result));
  if (graph->inputs.count + graph->outputs.count != ports)
    site_fail(&site, NULL, "a rule cannot make or update state");
  return graph->context->error ? NULL : result;
}

static Node *try_rule(const Rewriter *rewriter, const Rule *rule, Node *node) {
  if (!text_equal(rule->pattern->name.text, ops[node->op].name))
    return node;
  Value root = value_tensor(node);
  Node *result = node;
  Name names[MAX_BINDINGS];
  Value values[MAX_BINDINGS];
  for (unsigned swaps = 0, orders = 1; swaps < orders && result == node; swaps++) {
    Match match = {.rewriter = rewriter, .rule = rule, .swaps = swaps, .names = names, .values = values};
    if (match_value(&match, rule->pattern, &root))
      result = instantiate(&match, node);
    orders = MAX(orders, 1U << match.commutative_ops);
  }
  return rewriter->graph->context->error ? NULL : result;
}

static void remark_on_firing(const Rewriter *rewriter, const Rule *rule, const Node *node) {
  Remark about = rewriter->job->on_firing;
  if (about.kind == REMARK_NOTE && !rule->reason) // Routine lowering.
    return;
  about.where = node->where;
  about.pass = position_is_users(rule->name.where) ? rule->name.text : about.pass;
  remark(rewriter->graph, about, "%s%s", rule->reason ? "" : "rewrote this by the rule ",
         rule->reason ? rule->reason : rule->name.text);
}

static Node *apply_first_rule(void *state, Node *node) {
  Rewriter *rewriter = state;
  EACH (rule, rewriter->job->rules->rules) {
    Node *result = try_rule(rewriter, rule, node);
    if (result == node)
      continue;
    rewriter->last_fired = rule;
    remark_on_firing(rewriter, rule, node);
    if (rewriter->job->fired)
      rewriter->job->fired[rule - rewriter->job->rules->rules.items]++;
    return result;
  }
  return node;
}

// A rule that doubles the graph would run out of memory long before the last round.
bool rewrite_graph(Graph *graph, const Rewriting *rewriting) {
  Rewriter rewriter = {.graph = graph, .job = rewriting};
  int64_t most_nodes = (int64_t)MOST_GROWTH * (graph->nodes.count + MAX_ROUNDS);
  for (int round = 1;; round++) {
    rewriter.last_fired = NULL;
    bool ok = graph_rewrite(graph, apply_first_rule, &rewriter);
    if (!ok || !rewriter.last_fired)
      return ok;
    if (round == MAX_ROUNDS || graph->nodes.count > most_nodes)
      return fail_at(graph->context, rewriter.last_fired->name.where, "rule %s still fires after %d rounds",
                     rewriter.last_fired->name.text, round);
  }
}
