// fp8c compare: every recipe runs each linear on the wide model's own operands, so no layer inherits another's error.
// It all becomes one graph, whose outputs are ratios of noise to signal.
#include <math.h>
#include <string.h>

#include "codegen/plan/descriptor.h"
#include "frontend/commands/commands.h"
#include "frontend/execution/binding.h"
#include "frontend/parser/load.h"
#include "ir/base/file.h"
#include "ir/interpreter/interpret.h"
#include "ir/typecheck/typecheck.h"

enum { OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT, RESULT_COUNT };

typedef struct {
  const char *label;
  NodeList results; // By recipe.
} Row;

typedef struct {
  const Pipeline *pipeline;
  Graph *graph;
  LIST(const Definition *) recipes; // The first is `none`.
  LIST(Row) rows;
} Comparison;

static void list_recipes(Comparison *comparison, const Module *module) {
  if (module->parent)
    list_recipes(comparison, module->parent);
  EACH (definition, module->definitions) {
    bool usable = (*definition)->kind == DEFINITION_RECIPE;
    for (int i = 2; i < (*definition)->parameters.count; i++)
      usable = usable && (*definition)->parameters.items[i].fallback;
    if (usable)
      PUSH(comparison->graph->arena, comparison->recipes, *definition);
  }
}

static bool apply(const Comparison *comparison, const Definition *recipe, const Call *linear,
                  Node *results[RESULT_COUNT]) {
  Elaborator *elaborator = comparison->pipeline->elaborator;
  Value *arguments = NEW_ARRAY(comparison->graph->arena, Value, recipe->parameters.count);
  Node *operands[2];
  for (int i = 0; i < 2; i++) { // Copies, so that nothing is shared with the model's own call.
    operands[i] = build_unary(&(Site){.graph = comparison->graph}, OP_COPY, linear->arguments[i].node);
    arguments[i] = value_tensor(operands[i]);
  }
  Scope scope = {.elaborator = elaborator, .module = recipe->module, .blamed_where = linear->result->where};
  Value output = elaborate_call(&scope, recipe, arguments, (Position){0});
  Site site = scope_site(&scope, recipe->name.where, recipe->name.text);
  if (!(results[OUTPUT] = expect_tensor(&site, &output)))
    return false;
  if (!node_same_type(results[OUTPUT], linear->result))
    return site_fail(&site, NULL, "it gives %s for a linear of %s", node_type_text(comparison->graph, results[OUTPUT]),
                     node_type_text(comparison->graph, linear->result));
  return !linear->result_gradient || autodiff_part(elaborator, comparison->pipeline->library, results[OUTPUT],
                                                   linear->result_gradient, operands, 2, results + INPUT_GRADIENT);
}

static bool add_rows(Comparison *comparison, const Call *linear) {
  static const char *const parts[RESULT_COUNT] = {"output", "input gradient", "weight gradient"};
  Arena *arena = comparison->graph->arena;
  const Node *weight = linear->arguments[1].node;
  while (!weight->name && weight->operand_count)
    weight = weight->operands[0];
  Row rows[RESULT_COUNT] = {0};
  EACH (recipe, comparison->recipes) {
    Node *results[RESULT_COUNT] = {0};
    if (!apply(comparison, *recipe, linear, results))
      return false;
    for (int part = 0; part < RESULT_COUNT; part++)
      PUSH(arena, rows[part].results, results[part]);
  }
  for (int part = 0; part < (linear->result_gradient ? RESULT_COUNT : 1); part++) {
    rows[part].label = arena_format(arena, "%s of %s (%s)", parts[part], weight->name ? weight->name : "a constant",
                                    position_brief(arena, linear->result->where));
    PUSH(arena, comparison->rows, rows[part]);
  }
  return true;
}

static bool add_linears(Comparison *comparison) {
  const Elaborator *elaborator = comparison->pipeline->elaborator;
  for (int i = 0, count = elaborator->calls.count; i < count; i++) {
    Call call = elaborator->calls.items[i];
    if (call.function->kind == DEFINITION_RECIPE && !add_rows(comparison, &call))
      return false;
  }
  return comparison->rows.count ||
         fail(comparison->graph->context, "%s has no linear with a wide weight", comparison->graph->name);
}

static Node *sum_of_squares(const Site *site, Node *values) {
  Value squares = value_tensor(build_binary(site, OP_MUL, values, values));
  return op_apply(site, OP_SUM, (Value[]){squares, value_word("all"), value_bool(false), value_word("none")});
}

// Each result's noise over its signal. They are taken relative to the amax, so that tiny gradients' squares survive.
static void replace_outputs(const Comparison *comparison) {
  Graph *graph = comparison->graph;
  const Site *site = &(Site){.graph = graph};
  graph->outputs.count = 0;
  EACH (row, comparison->rows) {
    Node *wide = build_cast(site, row->results.items[0], DTYPE_F32);
    Value magnitudes = value_tensor(build_unary(site, OP_ABS, wide));
    Node *amax =
        op_apply(site, OP_MAX, (Value[]){magnitudes, value_word("all"), value_bool(false), value_word("none")});
    Node *signal = sum_of_squares(site, build_binary(site, OP_DIV, wide, amax));
    for (int i = 1; i < row->results.count; i++) {
      Node *error = build_binary(site, OP_SUB, row->results.items[i], wide);
      Node *noise = sum_of_squares(site, build_binary(site, OP_DIV, error, amax));
      PUSH(graph->arena, graph->outputs,
           (Port){.name = "ratio", .node = build_binary(site, OP_DIV, noise, signal), .role = ROLE_OUTPUT});
    }
  }
}

static bool print_table(const Comparison *comparison, void *const *ratios) {
  enum { NARROWEST = 6 };
  Text table = text_new(comparison->graph->arena);
  for (int i = 1; i < comparison->recipes.count; i++)
    text_print(&table, "%*s  ", NARROWEST, comparison->recipes.items[i]->name.text);
  text_print(&table, "dB from the wide result\n");
  EACH (row, comparison->rows) {
    for (int i = 1; i < comparison->recipes.count; i++) {
      int width = MAX((int)strlen(comparison->recipes.items[i]->name.text), NARROWEST);
      float decibels = -10 * log10f(*(const float *)*ratios++);
      text_print(&table, "%*.1f  ", width, isnan(decibels) ? NAN : decibels + 0);
    }
    text_print(&table, "%s\n", row->label);
  }
  return file_write(comparison->graph->context, "-", table.data, table.length);
}

bool command_compare(Context *context, const Options *options) {
  Options marked = *options;
  marked.instantiation.trains = true; // Only in training does each linear leave a mark to find it by.
  marked.instantiation.forced_recipe = "none";
  Pipeline pipeline;
  if (!load_pipeline(context, &marked, &pipeline) ||
      (options->instantiation.trains && !passes_run_for_meaning(&pipeline)))
    return false;
  Comparison comparison = {.pipeline = &pipeline, .graph = pipeline.graph};
  list_recipes(&comparison, pipeline.elaborator->users_module);
  if (!add_linears(&comparison))
    return false;
  replace_outputs(&comparison);
  Binding binding;
  return binding_start(context, descriptor_from_graph(pipeline.graph), (DefineList){0}, &binding) &&
         binding_read_inputs(context, options, &binding) &&
         graph_interpret(pipeline.graph, binding.dimensions, binding.data, NULL, NULL) &&
         print_table(&comparison, binding.data + pipeline.graph->inputs.count);
}
