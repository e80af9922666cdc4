#include "passes/rewrite.h"

#include "ir/elaborate.h"
#include "ir/typecheck.h"

enum { MAX_ROUNDS = 100, MAX_BINDINGS = 32, MAX_SWAPS = 8 };

typedef struct {
  Graph *graph;
  const Module *rules;
  const Fact *facts;
  int fact_count;
  int *fired;
  const Rule *last_fired;
} Rewriter;

typedef struct {
  const Rewriter *rewriter;
  unsigned swaps; // Bit i: the i-th commutative op met takes its operands the other way round.
  int commutative_ops;
  int count;
  Name names[MAX_BINDINGS];
  Value values[MAX_BINDINGS];
} Match;

static bool match_value(Match *match, const Expr *pattern, const Value *value);

static bool match_name(Match *match, Name name, const Value *value) {
  DType dtype;
  if (text_equal(name.text, "_"))
    return true;
  if (dtype_parse(name.text, &dtype))
    return value_is_word(value, dtypes[dtype].name);
  if (text_equal(name.text, "true") || text_equal(name.text, "false") || text_equal(name.text, "all"))
    return value_is_word(value, name.text);
  for (int i = 0; i < match->count; i++)
    if (text_equal(match->names[i].text, name.text))
      return value_equal(&match->values[i], value);
  if (match->count == MAX_BINDINGS)
    return false;
  match->names[match->count] = name;
  match->values[match->count++] = *value;
  return true;
}

static bool match_number(double number, const Value *value) {
  if (value->kind == VALUE_SIZE)
    return dim_is_fixed(value->size) && (double)value->size.factor == number;
  return value->kind == VALUE_TENSOR && value->node->op == OP_LITERAL &&
         value->node->attributes.literal == (float)number;
}

// An argument that the pattern leaves out must have its default.
static bool match_op(Match *match, const Expr *pattern, const Node *node) {
  if (!text_equal(pattern->name.text, ops[node->op].name) || node_class(node) == CLASS_LEAF)
    return false;
  const Graph *graph = match->rewriter->graph;
  const Definition *op = module_find(match->rewriter->rules, pattern->name.text);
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
  return value->kind == VALUE_TENSOR && match_op(match, pattern, value->node);
}

static bool bind_all(Scope *scope, const Match *match, const Node *node) {
  const Rewriter *rewriter = match->rewriter;
  const Node *first = node->operands[0];
  bool used_once = first && graph_used_once(rewriter->graph, first);
  bool ok = scope_bind(scope, (Name){.text = "used_once"}, value_bool(used_once));
  for (int i = 0; i < rewriter->fact_count; i++)
    ok = ok && scope_bind(scope, (Name){.text = rewriter->facts[i].name}, value_bool(rewriter->facts[i].holds));
  for (int i = 0; i < match->count; i++)
    ok = ok && scope_bind(scope, match->names[i], match->values[i]);
  return ok;
}

// The replacement; `node` itself if a guard fails; NULL after an error.
static Node *instantiate(const Match *match, const Rule *rule, Node *node) {
  Graph *graph = match->rewriter->graph;
  Elaborator elaborator = {.graph = graph};
  Scope scope = {.elaborator = &elaborator, .module = match->rewriter->rules, .blamed_where = node->where};
  scope.blamed_callee = arena_format(graph->arena, "rule %s", rule->name.text);
  Site site = scope_site(&scope, rule->name.where, scope.blamed_callee);
  if (!bind_all(&scope, match, node))
    return NULL;
  EACH (guard, rule->guards) {
    Value verdict = elaborate_expression(&scope, guard->value);
    bool holds;
    if (!expect_bool(&site, &verdict, &holds))
      return NULL;
    if (!holds)
      return node;
  }
  Value value = elaborate_expression(&scope, rule->replacement);
  Node *result = expect_tensor(&site, &value);
  if (result && node_is_literal(result))
    result = build_cast(&site, result, DTYPE_F32);
  if (result && !node_same_type(result, node)) {
    site_fail(&site, NULL, "it turns %s into %s", node_type_text(graph, node), node_type_text(graph, result));
    return NULL;
  }
  return result;
}

static Node *try_rule(const Rewriter *rewriter, const Rule *rule, Node *node) {
  if (!text_equal(rule->pattern->name.text, ops[node->op].name))
    return node;
  Value root = value_tensor(node);
  Node *result = node;
  for (unsigned swaps = 0, orders = 1; swaps < orders && result == node; swaps++) {
    Match match = {.rewriter = rewriter, .swaps = swaps};
    if (match_value(&match, rule->pattern, &root))
      result = instantiate(&match, rule, node);
    orders = MAX(orders, 1U << match.commutative_ops);
  }
  return rewriter->graph->context->error ? NULL : result;
}

static Node *apply_first_rule(void *state, Node *node) {
  Rewriter *rewriter = state;
  EACH (rule, rewriter->rules->rules) {
    Node *result = try_rule(rewriter, rule, node);
    if (result == node)
      continue;
    rewriter->last_fired = rule;
    if (rewriter->fired)
      rewriter->fired[rule - rewriter->rules->rules.items]++;
    return result;
  }
  return node;
}

bool rewrite_graph(Graph *graph, const Module *rules, const Fact *facts, int fact_count, int *fired) {
  Rewriter rewriter = {.graph = graph, .rules = rules, .facts = facts, .fact_count = fact_count, .fired = fired};
  for (int round = 0; round < MAX_ROUNDS; round++) {
    rewriter.last_fired = NULL;
    bool ok = graph_rewrite(graph, apply_first_rule, &rewriter);
    if (!ok || !rewriter.last_fired)
      return ok;
  }
  return fail_at(graph->context, rewriter.last_fired->name.where, "rule %s still fires after %d rounds",
                 rewriter.last_fired->name.text, MAX_ROUNDS);
}
