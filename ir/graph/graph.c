#include "ir/graph/graph.h"

#include <string.h>

#define IDENTITY_BYTES offsetof(Node, id)

Graph *graph_new(Context *context, const char *name) {
  Graph *graph = NEW(context->arena, Graph);
  *graph = (Graph){.context = context, .arena = context->arena, .name = name};
  return graph;
}

// Identity is compared as bytes, so padding and unused slots must be zero.
static void copy_identity(Node *to, const Node *from) {
  memset(to, 0, sizeof *to);
  to->op = from->op;
  to->dtype = from->dtype;
  to->shape.rank = from->shape.rank;
  memcpy(to->shape.dims, from->shape.dims, sizeof(Dim) * (size_t)from->shape.rank);
  to->operand_count = from->operand_count;
  memcpy(to->operands, from->operands, sizeof(Node *) * (size_t)from->operand_count);
  memcpy(&to->attributes, &from->attributes, offsetof(Attributes, fast_accum) + sizeof(bool));
}

bool node_is_magnitude(const Node *node) {
  while (node->op == OP_TRANSPOSE || node->op == OP_RESHAPE ||
         (node_class(node) == CLASS_IDENTITY && node->op != OP_COPY))
    node = node->operands[0];
  return node->op == OP_ABS || node->amax;
}

static bool is_blockwise(const Node *node) {
  bool keeps = node_class(node) == CLASS_MAP || node->op == OP_CAST || node->op == OP_TRANSPOSE, any = false;
  for (int i = 0; keeps && i < node->operand_count; i++) {
    any |= node->operands[i]->blockwise;
    keeps = node->operands[i]->blockwise || !node->operands[i]->shape.rank;
  }
  return node_class(node) == CLASS_BLOCKWISE || (keeps && any);
}

static int experts_of(const Node *node) {
  if (node->op == OP_STACK || node->op == OP_SCATTER_ROWS)
    return 0;
  if (node->op == OP_UNSTACK)
    return (int)node->operands[0]->shape.dims[0].factor;
  int experts = node_routing(node) ? node_routing(node)->experts : 0;
  for (int i = 0; i < node->operand_count; i++)
    experts = MAX(experts, node->operands[i]->experts);
  return experts;
}

Node *graph_intern(Graph *graph, const Node *prototype) {
  Node key;
  copy_identity(&key, prototype);
  Node *node = table_find_bytes(&graph->interned, &key, IDENTITY_BYTES);
  if (node)
    return node;
  node = memcpy(NEW(graph->arena, Node), &key, sizeof key);
  node->id = graph->nodes.count;
  PUSH(graph->arena, graph->nodes, node);
  node->experts = experts_of(node);
  node->amax = node->op == OP_MAX && node_is_magnitude(node->operands[0]);
  node->blockwise = is_blockwise(node);
  node->where = prototype->where;
  node->name = prototype->name;
  node->is_users = prototype->is_users;
  table_put_bytes(&graph->interned, graph->arena, node, IDENTITY_BYTES, node);
  return node;
}

Node *graph_literal(Graph *graph, float value) {
  return graph_intern(graph, &(Node){.op = OP_LITERAL, .dtype = DTYPE_F32, .attributes.literal = value});
}

Node *graph_add_input(Graph *graph, Port port, DType dtype, const Shape *shape, Position where) {
  Node input = {.op = OP_INPUT, .dtype = dtype, .shape = *shape, .where = where, .name = port.name};
  input.attributes.index = graph->inputs.count;
  port.node = graph_intern(graph, &input);
  PUSH(graph->arena, graph->inputs, port);
  return port.node;
}

Node *graph_hide_magnitude(Graph *graph, Node *node) {
  if (!node_is_magnitude(node))
    return node;
  Node copy = {.op = OP_COPY, .dtype = node->dtype, .shape = node->shape, .where = node->where};
  copy.operands[copy.operand_count++] = node;
  return graph_intern(graph, &copy);
}

static bool may_fold_nothing(const Node *fold) {
  const Shape *shape = &fold->operands[0]->shape;
  for (int axis = 0; axis < shape->rank; axis++)
    if (fold->attributes.axes >> axis & 1 && (!dim_is_fixed(shape->dims[axis]) || dim_is(shape->dims[axis], 0)))
      return true;
  return false;
}

Node *graph_with_operands(Graph *graph, Node *node, Node *const *operands) {
  size_t bytes = sizeof(Node *) * (size_t)node->operand_count;
  if (!memcmp(node->operands, operands, bytes))
    return node;
  Node changed = *node;
  memcpy(changed.operands, operands, bytes);
  if (node->op == OP_MAX && !node->amax && may_fold_nothing(node))
    changed.operands[0] = graph_hide_magnitude(graph, changed.operands[0]);
  return graph_intern(graph, &changed);
}

int *graph_output_tensors(const Graph *graph, Arena *arena) {
  int *places = NEW_ARRAY(arena, int, graph->outputs.count), next = graph->inputs.count;
  for (int i = 0; i < graph->outputs.count; i++) {
    const Node *input = graph->outputs.items[i].overwrites;
    places[i] = input ? input->attributes.index : next++;
  }
  return places;
}

NodeList graph_live_nodes(const Graph *graph, Arena *arena) {
  NodeList live = {0}, stack = {0};
  unsigned char *operands_visited = NEW_ARRAY(arena, unsigned char, graph->nodes.count);
  bool *seen = NEW_ARRAY(arena, bool, graph->nodes.count);
  for (int i = graph->outputs.count - 1; i >= 0; i--)
    PUSH(arena, stack, graph->outputs.items[i].node);
  while (stack.count) {
    Node *node = stack.items[stack.count - 1];
    if (operands_visited[node->id] < node->operand_count) {
      Node *operand = node->operands[operands_visited[node->id]++];
      PUSH(arena, stack, operand);
      continue;
    }
    stack.count--;
    if (!seen[node->id])
      PUSH(arena, live, node);
    seen[node->id] = true;
  }
  return live;
}

int *graph_count_uses(const Graph *graph, NodeList live, Arena *arena) {
  int *uses = NEW_ARRAY(arena, int, graph->nodes.count);
  EACH (node, live)
    for (int i = 0; i < (*node)->operand_count; i++)
      uses[(*node)->operands[i]->id]++;
  EACH (output, graph->outputs)
    uses[output->node->id]++;
  return uses;
}

bool graph_rewrite(Graph *graph, Replace *replace, void *state) {
  Arena scratch = arena_scratch(graph->arena);
  NodeList live = graph_live_nodes(graph, &scratch);
  Node **replaced = NEW_ARRAY(&scratch, Node *, graph->nodes.count);
  const int *old_uses = graph_count_uses(graph, live, &scratch);
  graph->uses.count = 0;
  bool ok = true;
  for (int n = 0; ok && n < live.count; n++) {
    Node *node = live.items[n], *operands[MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++)
      operands[i] = replaced[node->operands[i]->id];
    Node *result = replaced[node->id] = replace(state, graph_with_operands(graph, node, operands));
    if (!(ok = result))
      break;
    if (!result->name) {
      result->name = node->name;
      result->is_users = node->is_users;
    }
    while (graph->uses.count <= result->id)
      PUSH(graph->arena, graph->uses, 0);
    graph->uses.items[result->id] += old_uses[node->id];
  }
  for (int i = 0; ok && i < graph->outputs.count; i++)
    graph->outputs.items[i].node = replaced[graph->outputs.items[i].node->id];
  arena_release(&scratch);
  return ok;
}

bool graph_used_once(const Graph *graph, const Node *operand) {
  return operand->id >= graph->uses.count || graph->uses.items[operand->id] <= 1;
}

bool nodes_contain(NodeList nodes, const Node *node) {
  EACH (item, nodes)
    if (*item == node)
      return true;
  return false;
}

bool node_has_role(const Graph *graph, const Node *node, Role role) {
  return node->op == OP_INPUT && graph->inputs.items[node->attributes.index].role == role;
}

Node *node_bias(const Node *matrix_op) {
  const Attributes *attributes = &matrix_op->attributes;
  return attributes->has_bias ? matrix_op->operands[matrix_op->operand_count - 1 - attributes->has_addend] : NULL;
}

Node *node_addend(const Node *matrix_op) {
  return matrix_op->attributes.has_addend ? matrix_op->operands[matrix_op->operand_count - 1] : NULL;
}

Node *node_guard(const Node *node) { return node_class(node) == CLASS_FOLD ? node->operands[1] : NULL; }

const Node *node_block_scales(const Node *node) {
  while (node->op == OP_SAVED)
    node = node->operands[0];
  return node->op == OP_BLOCK_SCALES ? node : NULL;
}

bool node_is_order(const Node *node) {
  while (node->op == OP_SAVED)
    node = node->operands[0];
  return node->op == OP_ROUTE || node->op == OP_ROUTE_BY_ENDS;
}

const Routing *node_routing(const Node *node) {
  for (int axis = 0; axis < node->shape.rank; axis++)
    if (node->shape.dims[axis].routing)
      return node->shape.dims[axis].routing;
  return node->attributes.size.routing;
}

bool node_restacks(const Node *node) { return node->op == OP_STACK || node->op == OP_UNSTACK; }

OpClass node_class(const Node *node) { return ops[node->op].class; }

bool node_is_literal(const Node *node) { return node->op == OP_LITERAL || node->op == OP_SIZE; }

bool node_is_fp8_cast(const Node *node) { return node->op == OP_CAST && dtype_is_fp8(node->dtype); }

bool node_is_reshape(const Node *node) {
  const Shape *shape = &node->shape;
  if (node->op == OP_TRANSPOSE)
    return dim_is(shape->dims[shape->rank - 1], 1) || dim_is(shape->dims[shape->rank - 2], 1);
  return node->op == OP_RESHAPE;
}

bool node_same_type(const Node *a, const Node *b) { return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape); }

Dim node_elements(const Node *node) { return shape_elements(&node->shape); }

Dim dim_over_experts(Dim dim, int experts) {
  return dim.routing ? dim_over_routing(dim) : dim_multiply(dim, dim_fixed(MAX(experts, 1)));
}

Dim node_bytes(const Node *node) {
  Dim bytes = dim_multiply(dim_over_experts(node_elements(node), node->experts), dim_fixed(dtypes[node->dtype].bytes));
  const Node *scales = node_block_scales(node);
  int64_t sharing = scales ? scales->attributes.block[0] * BLOCK_SIZE : 1;
  return (Dim){(bytes.factor + sharing - 1) / sharing, .powers = bytes.powers};
}

bool node_keeps_rows(const Node *node) {
  return dim_equal(shape_columns(&node->shape), shape_columns(&node->operands[0]->shape));
}

const char *node_name_behind(const Node *node) {
  while (!node->name && (node->op == OP_CALL || node->op == OP_RESHAPE || node->op == OP_UNSTACK))
    node = node->operands[0];
  return node->name;
}

float node_fold_identity(const Node *node) { return node->amax ? 0 : ops[node->op].identity; }

const char *node_type_text(const Graph *graph, const Node *node) {
  return arena_format(graph->arena, "%s%s", dtypes[node->dtype].name,
                      shape_text(graph->arena, &node->shape, &graph->open));
}
