#include "ir/typecheck/verify.h"

#include "ir/typecheck/typecheck.h"

static bool node_is_sound(Graph *graph, Node *node, const char *culprit) {
  for (int i = 0; i < node->operand_count; i++)
    if (node->operands[i]->id >= node->id)
      return false;
  if (node->op == OP_INPUT)
    return node->attributes.index < graph->inputs.count && graph->inputs.items[node->attributes.index].node == node;
  if (node_is_literal(node))
    return node->dtype == DTYPE_F32 && !node->shape.rank;
  Value arguments[MAX_PARAMETERS];
  op_arguments(graph, node, arguments);
  Site site = {.graph = graph, .where = node->where, .callee = culprit};
  return op_apply(&site, node->op, arguments) == node;
}

bool graph_check_routes(const Graph *graph, NodeList live, Arena *arena) {
  const Node **routes = NEW_ARRAY(arena, const Node *, graph->routings.count);
  EACH (item, live) {
    const Node *node = *item;
    const Routing *routing = node_routing(node);
    bool is_route = node_is_order(node) && node->op != OP_SAVED;
    if (routing && is_route == (routes[routing->index] != NULL))
      return fail_at(graph->context, node->where, "%s needs exactly one route, and that before any other use",
                     routing->name);
    if (routing && is_route)
      routes[routing->index] = node;
  }
  return true;
}

bool graph_verify(Graph *graph, const char *culprit) {
  Arena scratch = arena_scratch(graph->arena);
  NodeList live = graph_live_nodes(graph, &scratch);
  const char *blame = arena_format(graph->arena, "internal error after %s", culprit);
  bool sound = graph_check_routes(graph, live, &scratch);
  for (int i = 0; sound && i < live.count; i++)
    sound = node_is_sound(graph, live.items[i], blame) ||
            fail_at(graph->context, live.items[i]->where, "%s: a %s of type %s does not match its operands", blame,
                    ops[live.items[i]->op].name, node_type_text(graph, live.items[i]));
  arena_release(&scratch);
  return sound;
}
