#include "passes/training/autodiff.h"

#include "ir/typecheck/experts.h"
#include "ir/typecheck/typecheck.h"
#include "passes/training/slices.h"

typedef struct {
  Elaborator *elaborator;
  Graph *graph;
  const Module *library;
  int forward_nodes;
  // By the id of a forward node.
  bool *is_source; // Its gradient is wanted.
  bool *active;    // It is a source, or depends on one.
  Node **gradients;
  SliceGradients *slices; // Of its latest users, not yet in `gradients`.
} Sweep;

static Site site_at(const Sweep *sweep, const Node *node) {
  return (Site){.graph = sweep->graph, .where = node->where};
}

// An op is differentiated as a call of itself.
static Call call_of(const Sweep *sweep, const Node *node) {
  if (node->op == OP_CALL)
    return sweep->elaborator->calls.items[node->attributes.index];
  Arena *arena = sweep->graph->arena;
  Value *arguments = NEW_ARRAY(arena, Value, MAX_PARAMETERS);
  op_arguments(sweep->graph, node, arguments);
  return (Call){module_find(sweep->library->parent, ops[node->op].name),
                module_find_gradient(arena, sweep->library, ops[node->op].name), .arguments = arguments};
}

static bool is_active(const Sweep *sweep, const Value *value) {
  return value->kind == VALUE_TENSOR && sweep->active[value->node->id];
}

static bool depends_on_active(const Sweep *sweep, const Node *node) {
  if (node->op == OP_STOP_GRADIENT || !(dtype_is_wide(node->dtype) || dtype_is_fp8(node->dtype)))
    return false;
  bool active = false;
  if (node->op == OP_CALL) {
    Call call = call_of(sweep, node);
    for (int i = 0; i < call.function->parameters.count; i++)
      active |= is_active(sweep, &call.arguments[i]);
    return active;
  }
  for (int i = 0; i < node->operand_count; i++)
    active |= sweep->active[node->operands[i]->id];
  return active;
}

static Node *sum_over(const Site *site, Node *x, Value *axes, int count) {
  return op_apply(
      site, OP_SUM,
      (Value[]){value_tensor(x), value_list(site->graph->arena, axes, count), value_bool(false), value_word("none")});
}

// Sums over the axes along which `target` was broadcast, and over the experts if they share it, and rounds to its type.
static Node *fit_gradient(const Site *site, const Value *value, const Node *target) {
  Node *gradient = expect_tensor(site, value);
  Shape both;

  if (!gradient)
    return NULL;
  if (!shape_broadcast(&gradient->shape, &target->shape, &both)) {
    site_fail(site, value, "%s cannot be the gradient of %s", node_type_text(site->graph, gradient),
              node_type_text(site->graph, target));
    return NULL;
  }
  Value axes[MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < both.rank; axis++)
    if (!dim_equal(both.dims[axis], shape_aligned(&target->shape, both.rank, axis)))
      axes[count++] = value_integer(axis);
  gradient = build_shaped(site, OP_BROADCAST, gradient, &both);
  int sharers = gradient && !target->experts ? gradient->experts : 0;
  if (count)
    gradient = sum_over(site, sharers ? build_cast(site, gradient, DTYPE_F32) : gradient, axes, count);
  if (gradient && sharers)
    gradient = sum_over(site, build_stack(site, gradient, sharers), (Value[]){value_integer(0)}, 1);
  return build_cast(site, build_shaped(site, OP_RESHAPE, gradient, &target->shape), target->dtype);
}

static bool add_to_total(const Sweep *sweep, const Node *target, Node *gradient) {
  Site site = site_at(sweep, target);
  Node **total = &sweep->gradients[target->id];
  *total = *total ? build_binary(&site, OP_ADD, *total, gradient) : gradient;
  return *total;
}

static bool settle_slices(const Sweep *sweep, const Node *target) {
  SliceGradients slices = sweep->slices[target->id];
  Site site = site_at(sweep, target);
  sweep->slices[target->id].count = 0;
  return !slices.count || add_to_total(sweep, target, slices_join(&site, slices));
}

// Each element's gradients are added up in the order in which they come, slices or not.
static bool add_gradient(const Sweep *sweep, const Node *target, Node *gradient) {
  return settle_slices(sweep, target) && add_to_total(sweep, target, gradient);
}

static bool add_slice_gradient(const Sweep *sweep, const Node *slice) {
  SliceGradient added = {slice, sweep->gradients[slice->id]};
  SliceGradients *slices = &sweep->slices[slice->operands[0]->id];
  return slices_insert(sweep->graph->arena, slices, added) ||
         (settle_slices(sweep, slice->operands[0]) && slices_insert(sweep->graph->arena, slices, added));
}

static bool refuse_fp8(const Sweep *sweep, const Node *node) {
  return fail_at(sweep->graph->context, node->where,
                 "the gradient cannot pass through this FP8 %s; wrap it in stop_gradient, give its func a "
                 "gradient, or use linear with a wide weight and a recipe",
                 node->op == OP_SCALED_MATMUL ? "GEMM" : "cast");
}

static bool bind_call(Scope *scope, const Call *call, Node *result, Node *gradient) {
  bool ok = true;
  for (int i = 0; ok && i < call->function->parameters.count; i++)
    ok = scope_bind(scope, call->function->parameters.items[i].name, call->arguments[i]);
  Position where = call->gradient->name.where;
  return ok && scope_bind(scope, (Name){"result", where}, value_tensor(result)) &&
         scope_bind(scope, (Name){"result.grad", where}, value_tensor(gradient));
}

static void name_gradient(const Sweep *sweep, const Node *node) {
  Node *gradient = sweep->gradients[node->id];
  const char *name = node_name_behind(node);
  if (name && !gradient->name)
    gradient->name = arena_format(sweep->graph->arena, "%s.grad", name);
}

// Only the results that are wanted are evaluated, so the others may use arguments that were not given.
static bool propagate(const Sweep *sweep, Node *node) {
  if (node->op == OP_SCALED_MATMUL)
    return refuse_fp8(sweep, node);
  if (node_class(node) == CLASS_BLOCKWISE)
    return fail_at(sweep->graph->context, node->where, "%s has no gradient; wrap it in stop_gradient",
                   ops[node->op].name);
  name_gradient(sweep, node);
  if (node->op == OP_SLICE)
    return dim_is(node_elements(node), 0) || add_slice_gradient(sweep, node);
  if (node->op == OP_CALL)
    sweep->elaborator->calls.items[node->attributes.index].result_gradient = sweep->gradients[node->id];
  Call call = call_of(sweep, node);
  Scope scope = {.elaborator = sweep->elaborator,
                 .module = call.gradient->module,
                 .function = call.gradient,
                 .blamed_where = node->where,
                 .blamed_callee = arena_format(sweep->graph->arena, "the gradient of %s", call.function->name.text)};
  Site site = scope_site(&scope, (Position){0}, NULL);
  if (!bind_call(&scope, &call, node, sweep->gradients[node->id]) ||
      !elaborate_statements(&scope, &call.gradient->statements))
    return false;
  for (int i = 0; i < call.gradient->parameters.count; i++) {
    const Value *argument =
        &call.arguments[definition_find_parameter(call.function, call.gradient->parameters.items[i].name.text)];
    if (!is_active(sweep, argument))
      continue;
    if (dtype_is_fp8(argument->node->dtype))
      return refuse_fp8(sweep, argument->node);
    Value value = elaborate_expression(&scope, call.gradient->results.items[i].value);
    if (!value_is_word(&value, "none") &&
        !add_gradient(sweep, argument->node, fit_gradient(&site, &value, argument->node)))
      return false;
  }
  return true;
}

static bool lists(Names names, const char *name) {
  EACH (listed, names)
    if (text_equal(*listed, name))
      return true;
  return false;
}

static bool is_differentiable(const Port *input) {
  return input->role == ROLE_INPUT && !input->constant && dtype_is_wide(input->node->dtype);
}

static bool check_listed(const Sweep *sweep, Names names, const char *flag, bool must_be_active) {
  EACH (name, names) {
    const Port *found = NULL;
    EACH (input, sweep->graph->inputs)
      found = text_equal(input->name, *name) ? input : found;
    const char *fault = !found                            ? "is not an input"
                        : found->node->dtype == DTYPE_I32 ? "is i32, so it has no gradient"
                        : !is_differentiable(found)       ? "is const, state or FP8, so it has no gradient"
                        : must_be_active && !sweep->active[found->node->id] ? "is not named in --train"
                                                                            : NULL;
    if (fault)
      return fail_usage(sweep->graph->context, "%s: '%s' %s", flag, *name, fault);
  }
  return true;
}

static const char *claim_gradient_name(const Sweep *sweep, const Port *port) {
  Graph *graph = sweep->graph;
  const char *name = arena_format(graph->arena, "%s.grad", port->name);
  if (table_claim_name(&sweep->elaborator->port_names, graph->arena, name) == name)
    return name;
  Position where = port->node->where;
  for (int i = 0; i < graph->inputs.count + graph->outputs.count; i++) {
    const Port *other =
        i < graph->inputs.count ? &graph->inputs.items[i] : &graph->outputs.items[i - graph->inputs.count];
    where = text_equal(other->name, name) && other->node->where.source ? other->node->where : where;
  }
  fail_at(graph->context, where, "training needs the name '%s' for the gradient of '%s'; rename one of the two", name,
          port->name);
  return NULL;
}

// An FP8 or i32 output has no gradient of its own.
static bool seed(const Sweep *sweep, const Port *output) {
  const Node *node = output->node;
  if (output->role != ROLE_OUTPUT || !dtype_is_wide(node->dtype))
    return output->role != ROLE_OUTPUT || !sweep->active[node->id] || refuse_fp8(sweep, node);
  Port port = {.name = claim_gradient_name(sweep, output), .role = ROLE_OUTPUT_GRADIENT};
  return port.name &&
         add_gradient(sweep, node, graph_add_input(sweep->graph, port, node->dtype, &node->shape, node->where));
}

static Node *gradient_or_zeros(const Sweep *sweep, const Node *x) {
  Site site = site_at(sweep, x);
  Node *gradient = sweep->gradients[x->id];
  return gradient ? gradient
                  : build_shaped(&site, OP_BROADCAST, build_cast(&site, graph_literal(sweep->graph, 0), x->dtype),
                                 &x->shape);
}

static bool add_result(const Sweep *sweep, Port input, bool accumulates) {
  Graph *graph = sweep->graph;
  const Node *x = input.node;
  Site site = site_at(sweep, x);
  Port port = {
      .name = claim_gradient_name(sweep, &input), .node = gradient_or_zeros(sweep, x), .role = ROLE_INPUT_GRADIENT};
  if (!port.name)
    return false;
  if (accumulates) {
    port.role = ROLE_ACCUMULATOR;
    Node *total = graph_add_input(graph, port, DTYPE_F32, &x->shape, x->where);
    port.node = build_binary(&site, OP_ADD, build_cast(&site, port.node, DTYPE_F32), total);
    port.overwrites = total;
  }
  PUSH(graph->arena, graph->outputs, port);
  return port.node;
}

static Node *drop_mark(void *state, Node *node) {
  (void)state;
  return node->op == OP_CALL ? node->operands[0] : node;
}

static Sweep sweep_new(Elaborator *elaborator, const Module *library) {
  Graph *graph = elaborator->graph;
  int count = graph->nodes.count;
  return (Sweep){elaborator,
                 graph,
                 library,
                 count,
                 NEW_ARRAY(graph->arena, bool, count),
                 NEW_ARRAY(graph->arena, bool, count),
                 NEW_ARRAY(graph->arena, Node *, count),
                 NEW_ARRAY(graph->arena, SliceGradients, count)};
}

static void spread_activity(const Sweep *sweep) {
  for (int id = 0; id < sweep->forward_nodes; id++)
    sweep->active[id] = sweep->is_source[id] || depends_on_active(sweep, sweep->graph->nodes.items[id]);
}

static bool propagate_all(const Sweep *sweep) {
  bool ok = true;
  for (int id = sweep->forward_nodes - 1; ok && id >= 0; id--) {
    ok = settle_slices(sweep, sweep->graph->nodes.items[id]);
    if (ok && sweep->active[id] && sweep->gradients[id] && !sweep->is_source[id])
      ok = propagate(sweep, sweep->graph->nodes.items[id]);
  }
  return ok;
}

bool autodiff_part(Elaborator *elaborator, const Module *library, const Node *result, Node *gradient,
                   Node *const *sources, int count, Node **gradients) {
  Sweep sweep = sweep_new(elaborator, library);
  for (int i = 0; i < count; i++)
    sweep.is_source[sources[i]->id] = true;
  spread_activity(&sweep);
  sweep.gradients[result->id] = gradient;
  bool ok = propagate_all(&sweep);
  for (int i = 0; ok && i < count; i++)
    gradients[i] = gradient_or_zeros(&sweep, sources[i]);
  return ok;
}

bool autodiff(Elaborator *elaborator, const Module *library, const GradientChoices *choices) {
  Graph *graph = elaborator->graph;
  int inputs = graph->inputs.count;
  Sweep sweep = sweep_new(elaborator, library);
  EACH (input, graph->inputs)
    sweep.is_source[input->node->id] =
        is_differentiable(input) && (!choices->differentiated.count || lists(choices->differentiated, input->name));
  spread_activity(&sweep);
  bool ok = check_listed(&sweep, choices->differentiated, "--train", false) &&
            check_listed(&sweep, choices->accumulated, "--accumulate", true);
  for (int i = 0; ok && i < graph->outputs.count; i++)
    ok = seed(&sweep, &graph->outputs.items[i]);
  ok = ok && propagate_all(&sweep);
  for (int i = 0; ok && i < inputs; i++)
    if (sweep.active[graph->inputs.items[i].node->id])
      ok = add_result(&sweep, graph->inputs.items[i], lists(choices->accumulated, graph->inputs.items[i].name));
  return ok && graph_rewrite(graph, drop_mark, NULL);
}
