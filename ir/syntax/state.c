#include "ir/syntax/state.h"

#include <ctype.h>
#include <string.h>

#include "ir/syntax/elaborate.h"
#include "ir/typecheck/experts.h"
#include "ir/typecheck/typecheck.h"

static const Value error = {.kind = VALUE_ERROR};

// Marks and views are looked through, so that a tensor has the same state with and without --train.
static const Node *underlying(const Node *node) {
  while (node->op == OP_CALL || node->op == OP_RESHAPE)
    node = node->operands[0];
  return node;
}

static const char *tensor_name(const Node *node) {
  node = underlying(node);
  while (!node->name && node->operand_count)
    node = underlying(node->operands[0]);
  return node->name ? node->name : "constant";
}

static const char *state_name(const Site *site, const Value *name) {
  Text text = text_new(site->graph->arena);
  for (int i = 0; i < (name->kind == VALUE_LIST ? name->count : 1); i++) {
    const Value *part = name->kind == VALUE_LIST ? &name->items[i] : name;
    text_join(&text, ".", part->kind == VALUE_TENSOR ? tensor_name(part->node) : value_text(site->graph, part));
  }
  bool valid = text.length && !isdigit((unsigned char)*text.data);
  for (const char *c = text.data; *c; c++)
    valid &= isalnum((unsigned char)*c) || *c == '_' || (*c == '.' && c > text.data && c[1] && c[1] != '.');
  if (!valid)
    site_fail(site, name, "'%s' is not a name", text.data);
  return valid ? table_claim_name(&site->scope->elaborator->port_names, site->graph->arena, text.data) : NULL;
}

// Each expert has state of its own, which callers hold as one stack.
static Node *add_state(const Site *site, const char *name, Shape shape, int experts) {
  if (experts) {
    memmove(shape.dims + 1, shape.dims, sizeof(Dim) * (size_t)shape.rank++);
    shape.dims[0] = dim_fixed(experts);
  }
  Node *state = graph_add_input(site->graph, (Port){.name = name, .role = ROLE_STATE}, DTYPE_F32, &shape, site->where);
  return experts ? apply_experts_op(site, OP_UNSTACK, (Value[]){value_tensor(state)}) : state;
}

Value state_for(const Site *site, const Value *arguments) {
  Graph *graph = site->graph;
  const Node *owner = expect_tensor(site, &arguments[0]);
  Shape shape;
  if (!owner || !expect_shape(site, &arguments[1], &shape, NULL))
    return error;
  if (!dim_is_fixed(shape_elements(&shape))) {
    site_fail(site, &arguments[1], "state outlives a call, so its shape must be fixed with -D");
    return error;
  }
  if (owner->experts && shape.rank == MAX_RANK) {
    site_fail(site, &arguments[1], "an expert's state has at most %d axes", MAX_RANK - 1);
    return error;
  }
  Table *states = &site->scope->elaborator->states;
  const char *key = arena_format(graph->arena, "%d %s", underlying(owner)->id, value_text(graph, &arguments[1]));
  Node *state = table_find(states, key);
  const char *name = state ? NULL : state_name(site, &arguments[2]);
  if (name) {
    state = add_state(site, name, shape, owner->experts);
    table_put(states, graph->arena, key, state);
  }
  return value_tensor(state);
}

static Node *unmarked(Node *node) {
  while (node->op == OP_CALL)
    node = node->operands[0];
  return node;
}

// Under --train, equal calls of a func with a gradient have a mark each, so equal values need not be one node.
static bool equal_but_for_marks(Graph *graph, Node *first, Node *second) {
  NodeList pairs = {0};
  Table seen = {0};
  PUSH(graph->arena, pairs, first);
  PUSH(graph->arena, pairs, second);
  for (int at = 0; at < pairs.count; at += 2) {
    Node *a = unmarked(pairs.items[at]), *b = unmarked(pairs.items[at + 1]);
    int ids[] = {a->id, b->id};
    if (a == b || table_find_bytes(&seen, ids, sizeof ids))
      continue;
    table_put_bytes(&seen, graph->arena, ids, sizeof ids, a);
    if (!a->operand_count || a->operand_count != b->operand_count)
      return false;
    for (int i = 0; i < a->operand_count; i++) {
      if (!node_same_type(a->operands[i], b->operands[i]))
        return false;
      PUSH(graph->arena, pairs, a->operands[i]);
      PUSH(graph->arena, pairs, b->operands[i]);
    }
    if (graph_with_operands(graph, a, b->operands) != b)
      return false;
  }
  return true;
}

// A recipe and its gradient may both make the same update.
Value state_update(const Site *site, const Value *arguments) {
  Graph *graph = site->graph;
  Table *updates = &site->scope->elaborator->updates;
  Node *state = expect_tensor(site, &arguments[0]), *value = expect_tensor(site, &arguments[1]);
  if (!state || !value || !check_plain_layout(site, &arguments[1], value))
    return error;
  if (state->op == OP_UNSTACK) {
    value = build_stack(site, value, state->experts);
    state = state->operands[0];
  }
  if (!value || !check_shared(site, &arguments[1], value))
    return error;
  Node *earlier = table_find_bytes(updates, &state->id, sizeof state->id);
  if (!node_has_role(graph, state, ROLE_STATE))
    site_fail(site, &arguments[0], "only state can be updated; declare the input as: state NAME: TYPE[SHAPE]");
  else if (!node_same_type(state, value))
    site_fail(site, &arguments[1], "the state is %s, not %s", node_type_text(graph, state),
              node_type_text(graph, value));
  else if (earlier && !equal_but_for_marks(graph, earlier, value))
    site_fail(site, &arguments[1], "'%s' is already updated, with another value", state->name);
  if (graph->context->error)
    return error;
  if (!earlier) {
    table_put_bytes(updates, graph->arena, &state->id, sizeof state->id, value);
    PUSH(graph->arena, graph->outputs,
         (Port){.name = state->name, .node = value, .role = ROLE_STATE, .overwrites = state});
  }
  return value_bool(true);
}
