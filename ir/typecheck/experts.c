#include "ir/typecheck/experts.h"

#include <assert.h>
#include <string.h>

#include "ir/typecheck/basic.h"

static bool check_count(const Site *site, const Value *argument, Dim experts) {
  if (!dim_is_fixed(experts))
    return site_fail(site, argument, "the number of experts, %s, is open; fix it with -D", SIZE_TEXT(experts));
  return (experts.factor >= 1 && experts.factor <= MAX_EXPERTS) ||
         site_fail(site, argument, "there are from 1 to %d experts, not %s", MAX_EXPERTS, SIZE_TEXT(experts));
}

static const char *fresh_name(Graph *graph, const Node *source) {
  const char *stem = node_name_behind(source) ? node_name_behind(source) : "expert";
  const char *name = arena_format(graph->arena, "%s.rows", stem);
  return table_find(&graph->routing_by_name, name) ? arena_format(graph->arena, "%s_%d", name, graph->routings.count)
                                                   : name;
}

// Passes rebuild the source of a route, so from then on it finds its routing by name.
static const Routing *routing_for(const Site *site, const Node *route, Routing wanted, const Value *name) {
  Graph *graph = site->graph;
  const char *key = arena_format(graph->arena, "%d %d %d %s", route->op, route->operands[0]->id, wanted.experts,
                                 SIZE_TEXT(wanted.slots));
  bool is_named = !value_is_word(name, "none");
  wanted.name = is_named ? value_text(graph, name) : fresh_name(graph, route->operands[0]);
  const Routing *routing = table_find(&graph->routing_by_source, key);
  routing = is_named ? table_find(&graph->routing_by_name, wanted.name) : routing;
  if (!routing) {
    wanted.index = graph->routings.count;
    routing = arena_copy(graph->arena, &wanted, sizeof wanted);
    PUSH(graph->arena, graph->routings, routing);
    table_put(&graph->routing_by_name, graph->arena, routing->name, routing);
    table_put(&graph->routing_by_source, graph->arena, key, routing);
  }
  if (routing->experts == wanted.experts && dim_equal(routing->slots, wanted.slots))
    return routing;
  site_fail(site, name, "'%s' already names the rows of another route", routing->name);
  return NULL;
}

// For each expert, it lists the slots that are its rows.
static Node *check_route(const Site *site, Node *node, const Value *arguments) {
  const Node *source = node->operands[0];
  bool by_ids = node->op == OP_ROUTE;
  Dim size;
  if (source->dtype != DTYPE_I32 || source->shape.rank != 1)
    return REFUSE(&arguments[0], "expected a vector of i32, not %s", TYPE_TEXT(source));
  if (!check_shared(site, &arguments[0], source) || !expect_size(site, &arguments[1], &size))
    return NULL;
  Dim experts = by_ids ? size : node_elements(source), slots = by_ids ? node_elements(source) : size;
  if (slots.factor < 0 || slots.routing)
    return REFUSE(&arguments[1], "%s is not a number of slots", SIZE_TEXT(slots));
  if (!check_count(site, &arguments[by_ids], experts))
    return NULL;
  const Routing *routing = routing_for(site, node, (Routing){.slots = slots, (int)experts.factor}, &arguments[2]);
  node->shape = (Shape){1, {dim_routed(routing)}};
  return routing ? check_and_intern(site, node) : NULL;
}

static Node *check_row_move(const Site *site, Node *node, const Value *arguments) {
  const Node *order = node->operands[0], *x = node->operands[1];
  assert(x);
  if (!node_is_order(order))
    return REFUSE(&arguments[0], "expected the result of route, not %s", TYPE_TEXT(order));
  bool gathers = node->op == OP_GATHER_ROWS;
  Dim routed = node_elements(order), slots = routed.routing->slots, rows = gathers ? slots : routed;
  if (x->shape.rank != 2 || !dim_equal(x->shape.dims[0], rows))
    return REFUSE(&arguments[1], "expected a matrix of %s rows, not %s", SIZE_TEXT(rows), TYPE_TEXT(x));
  if (gathers && !check_shared(site, &arguments[1], x))
    return NULL;
  node->dtype = x->dtype;
  node->shape = (Shape){2, {gathers ? routed : slots, x->shape.dims[1]}};
  return check_and_intern(site, node);
}

static Node *check_unstack(const Site *site, Node *node, const Value *arguments) {
  const Node *x = node->operands[0];
  if (!x->shape.rank)
    return REFUSE(&arguments[0], "%s has no axis for the experts", TYPE_TEXT(x));
  if (!check_shared(site, &arguments[0], x) || !check_count(site, &arguments[0], x->shape.dims[0]))
    return NULL;
  memcpy(node->shape.dims, x->shape.dims + 1, sizeof(Dim) * (size_t)--node->shape.rank);
  return check_and_intern(site, node);
}

static Node *check_stack(const Site *site, Node *node, const Value *arguments) {
  Node *x = node->operands[0];
  if (!expect_size(site, &arguments[1], &node->shape.dims[0]) || !check_count(site, &arguments[1], node->shape.dims[0]))
    return NULL;
  if (x->shape.rank == MAX_RANK || node_elements(x).routing || (x->experts && !dim_is(node->shape.dims[0], x->experts)))
    return REFUSE(&arguments[0], "%s does not make a stack of %s", TYPE_TEXT(x), SIZE_TEXT(node->shape.dims[0]));
  memcpy(node->shape.dims + 1, x->shape.dims, sizeof(Dim) * (size_t)node->shape.rank++);
  return x->experts ? check_and_intern(site, node) : build_shaped(site, OP_BROADCAST, x, &node->shape);
}

Node *apply_experts_op(const Site *site, Op op, const Value *arguments) {
  Node node;
  if (!check_operands(site, op, arguments, &node))
    return NULL;
  switch (op) {
  case OP_UNSTACK: return check_unstack(site, &node, arguments);
  case OP_STACK: return check_stack(site, &node, arguments);
  case OP_GATHER_ROWS:
  case OP_SCATTER_ROWS: return check_row_move(site, &node, arguments);
  default: return check_route(site, &node, arguments);
  }
}

Node *build_stack(const Site *site, Node *x, int experts) {
  return apply_experts_op(site, OP_STACK, (Value[]){value_tensor(x), value_integer(experts)});
}
