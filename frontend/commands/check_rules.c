// fp8c check-rules: a pattern has no types, so this draws them at random, and keeps the draws on which the rule fires.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "frontend/commands/commands.h"
#include "frontend/parser/load.h"
#include "ir/base/file.h"
#include "ir/interpreter/interpret.h"
#include "ir/typecheck/typecheck.h"
#include "passes/rewrite/rewrite.h"

enum { TRIALS = 6000, SIDE = 2 }; // Small tensors make a counter-example readable.

// The values that are drawn: a third of the trials each, in this order, so that a plain counter-example comes first.
typedef enum { ORDINARY, ANY_MAGNITUDE, SPECIAL_TOO, VALUE_CLASSES } ValueClass;

typedef struct {
  Scope scope;
  unsigned short *seed;
  DType usual_type;
  Text bindings;
} Trial;

static int draw(const Trial *trial, int choices) { return (int)(nrand48(trial->seed) % choices); }

#define ONE_OF(trial, Type, ...) ((Type[]){__VA_ARGS__})[draw(trial, COUNT_OF(((Type[]){__VA_ARGS__})))]

static DType draw_type(const Trial *trial) {
  bool only_wide = draw(trial, 2);
  DType eligible[DTYPE_COUNT];
  int count = 0;
  for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
    if (dtype_is_wide(dtype) || (!only_wide && dtype_is_fp8(dtype)))
      eligible[count++] = dtype;
  return eligible[draw(trial, count)];
}

static Shape draw_shape(const Trial *trial) {
  Dim side = dim_fixed(SIDE), one = dim_fixed(1);
  return draw(trial, 2) ? (Shape){2, {side, side}}
                        : ONE_OF(trial, Shape, {0}, {1, {side}}, {2, {side, one}}, {2, {one, side}});
}

static Value draw_tensor(const Trial *trial, Name name) {
  Graph *graph = trial->scope.elaborator->graph;
  if (!draw(trial, 8))
    return value_tensor(graph_literal(graph, ONE_OF(trial, float, 0, 1, -1, 2, 0.1F, 448, -448)));
  Shape shape = draw_shape(trial);
  DType type = draw(trial, 3) ? trial->usual_type : draw_type(trial);
  return value_tensor(graph_add_input(graph, (Port){.name = name.text}, type, &shape, name.where));
}

static bool is_among(const char *word, const char *words) {
  const char *found = strstr(words, word);
  return found && found[-1] == ' ' && found[strlen(word)] == ' ';
}

static Value draw_argument(const Trial *trial, Name name, const char *parameter) {
  Graph *graph = trial->scope.elaborator->graph;
  Shape shape = draw_shape(trial);
  if (strlen(parameter) == 1)
    return draw_tensor(trial, name);
  if (is_among(parameter, " type dtype "))
    return value_dtype(draw_type(trial));
  if (is_among(parameter, " saturate keepdims fast_accum "))
    return value_bool(draw(trial, 2));
  if (is_among(parameter, " axis start stop experts "))
    return draw(trial, 4) ? value_integer(draw(trial, SIDE + 1)) : value_word("all");
  if (is_among(parameter, " shape "))
    return value_shape(graph->arena, &shape);
  if (is_among(parameter, " block "))
    return draw(trial, 2) ? value_integer(0)
                          : value_shape(graph->arena, &(Shape){2, {dim_fixed(1), dim_fixed(BLOCK_SIZE)}});
  if (is_among(parameter, " only_if bias addend ") && draw(trial, 2))
    return value_word("none");
  Value tensor = draw_tensor(trial, name);
  return is_among(parameter, " cond only_if ")
             ? value_tensor(op_apply(&(Site){.graph = graph}, OP_GT, (Value[]){tensor, value_integer(0)}))
             : tensor;
}

static void bind_names(Trial *trial, const Expr *pattern) {
  const Graph *graph = trial->scope.elaborator->graph;
  const Definition *op = rule_find_op(trial->scope.module, pattern->name.text);
  for (int i = 0; i < pattern->arguments.count; i++) {
    const Expr *argument = pattern->arguments.items[i].value;
    if (argument->arguments.count)
      bind_names(trial, argument);
    if (argument->kind != EXPR_NAME || pattern_name_is_constant(argument->name.text) ||
        scope_find(&trial->scope, argument->name.text))
      continue;
    int index = definition_parameter_index(graph->context, op, pattern, i);
    Value value = draw_argument(trial, argument->name, op->parameters.items[index].name.text);
    scope_bind(&trial->scope, argument->name, value);
    if (value.kind != VALUE_ERROR && (value.kind != VALUE_TENSOR || value.node->op == OP_LITERAL))
      text_print(&trial->bindings, "\n  %s = %s", argument->name.text,
                 value.node ? text_from_float(graph->arena, value.node->attributes.literal)
                            : value_text(graph, &value));
  }
}

static float draw_element(const Trial *trial, ValueClass class) {
  float value = 8 * (float)erand48(trial->seed) - 4;
  if (class == SPECIAL_TOO && draw(trial, 2))
    return ONE_OF(trial, float, 0, -0.0F, 1, -1, INFINITY, -INFINITY, NAN);
  return class == ORDINARY ? value : ldexpf(value, draw(trial, 2) ? draw(trial, 32) - 16 : draw(trial, 260) - 135);
}

// In full, so that texts are equal only if the values are.
static const char *tensor_text(const Graph *graph, const Node *node, const void *data) {
  int64_t count = node_elements(node).factor;
  float *values = NEW_ARRAY(graph->arena, float, count);
  dtype_unpack(node->dtype, data, values, count);
  Text text = text_new(graph->arena);
  for (int64_t i = 0; i < count; i++)
    text_join(&text, ", ", isnan(values[i]) ? "nan" : text_from_float(graph->arena, values[i]));
  return arena_format(graph->arena, "%s {%s}", node_type_text(graph, node), text.data);
}

// The graph's outputs are the replacement and the pattern.
static bool results_agree(Trial *trial, const Rule *rule, ValueClass class) {
  const Graph *graph = trial->scope.elaborator->graph;
  LIST(void *) tensors = {0};
  EACH (input, graph->inputs) {
    float values[SIDE * SIDE], *packed = NEW_ARRAY(graph->arena, float, SIDE *SIDE);
    for (int i = 0; i < COUNT_OF(values); i++)
      values[i] = draw_element(trial, class);
    dtype_pack(input->node->dtype, values, packed, COUNT_OF(values));
    PUSH(graph->arena, tensors, packed);
    text_print(&trial->bindings, "\n  %s = %s", input->name, tensor_text(graph, input->node, packed));
  }
  const Node *result = graph->outputs.items[0].node;
  void *got = NEW_ARRAY(graph->arena, float, node_elements(result).factor);
  void *wanted = NEW_ARRAY(graph->arena, float, node_elements(result).factor);
  PUSH(graph->arena, tensors, got);
  PUSH(graph->arena, tensors, wanted);
  if (!graph_interpret(graph, NULL, tensors.items, NULL, NULL))
    return false;
  const char *replaced = tensor_text(graph, result, got), *original = tensor_text(graph, result, wanted);
  return text_equal(replaced, original) ||
         fail(
             graph->context, "%s: rule %s changes a result. With%s\nthe pattern gives     %s\nthe replacement gives %s",
             position_brief(graph->arena, rule->name.where), rule->name.text, trial->bindings.data, original, replaced);
}

static Node *as_output(Graph *graph, Node *node) {
  return node->dtype == DTYPE_BOOL ? build_cast(&(Site){.graph = graph}, node, DTYPE_F32) : node;
}

// Whether the rule fired. An error is left in the context only if it is the rule's fault.
static bool try_once(Context *context, const Rule *rule, unsigned short *seed, ValueClass class) {
  Graph *graph = graph_new(context, "trial");
  Trial trial = {{.elaborator = &(Elaborator){.graph = graph}, .module = rule->module},
                 seed,
                 .bindings = text_new(context->arena)};
  trial.usual_type = draw_type(&trial);
  bind_names(&trial, rule->pattern);
  Node *matched = context->error ? NULL : elaborate_expression(&trial.scope, rule->pattern).node;
  context->error = NULL;
  if (!matched || node_class(matched) == CLASS_LEAF)
    return false;
  Module alone = {0};
  PUSH(context->arena, alone.rules, *rule);
  PUSH(context->arena, graph->outputs, (Port){.name = "replacement", .node = as_output(graph, matched)});
  int fired = 0;
  if (!rewrite_graph(graph, &(Rewriting){.rules = &alone, .fired = &fired}) || !fired)
    return false;
  PUSH(context->arena, graph->outputs, (Port){.name = "pattern", .node = as_output(graph, matched)});
  return results_agree(&trial, rule, class);
}

static bool check_rule(Context *context, const Rule *rule) {
  unsigned short seed[3] = {1, 2, 3};
  int cases = 0;
  for (int i = 0; i < TRIALS && !context->error; i++) {
    Arena scratch = arena_scratch(context->arena);
    Context inner = {.arena = &scratch};
    cases += try_once(&inner, rule, seed, (ValueClass)(i * VALUE_CLASSES / TRIALS));
    context->error = inner.error ? arena_format(context->arena, "%s", inner.error) : NULL;
    arena_release(&scratch);
  }
  if (!context->error && !cases)
    return fail_at(context, rule->name.where,
                   "rule %s is unchecked: it fired on none of %d random draws of small tensors", rule->name.text,
                   TRIALS);
  if (!context->error)
    printf("rule %s: the same bits in %d random cases\n", rule->name.text, cases);
  return !context->error;
}

bool command_check_rules(Context *context, const Options *options) {
  Module rules = {0};
  if (!load_rules(context, load_library(context), options->model, &rules))
    return false;
  EACH (rule, rules.rules)
    if (!check_rule(context, rule))
      return false;
  return rules.rules.count || fail(context, "%s has no rule", options->model);
}
