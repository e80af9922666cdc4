#include "codegen/plan/descriptor.h"

#include <assert.h>
#include <string.h>

#include "ir/syntax/print.h"

enum { FP8C_BOOL = DTYPE_BOOL }; // The one type that the C interface lacks.
#define TYPE(id, ...) _Static_assert((int)DTYPE_##id == FP8C_##id, "types.def is numbered as fp8c_type is");
#include "ir/tables/types.def"

_Static_assert((int)ROLE_STATE == FP8C_STATE && (int)ROLE_INPUT_GRADIENT == FP8C_INPUT_GRADIENT,
               "Role is numbered as fp8c_role");

enum { PREPARE = 1 << FP8C_PREPARE, FORWARD = 1 << FP8C_FORWARD, BACKWARD = 1 << FP8C_BACKWARD };

// Backward takes every input, needed or not, so that no flag changes its signature.
static unsigned entries_using(const Graph *graph, Role role) {
  if (role == ROLE_INPUT || role == ROLE_STATE)
    return graph->trains ? FORWARD | BACKWARD : FORWARD;
  return role == ROLE_OUTPUT ? FORWARD : BACKWARD;
}

static fp8c_tensor *tensor_from_port(const Graph *graph, const Port *port) {
  const Shape *shape = &port->node->shape;
  fp8c_tensor *tensor = NEW(graph->arena, fp8c_tensor);
  *tensor = (fp8c_tensor){.size = sizeof *tensor,
                          .name = port->name,
                          .role = (fp8c_role)port->role,
                          .type = (fp8c_type)port->node->dtype,
                          .entries = entries_using(graph, port->role) | (port->constant ? PREPARE : 0),
                          .rank = shape->rank};
  for (int axis = 0; axis < shape->rank; axis++)
    tensor->shape[axis] = (fp8c_extent){shape->dims[axis].factor, shape->dims[axis].powers};
  return tensor;
}

fp8c_descriptor *descriptor_from_graph(const Graph *graph) {
  Arena *arena = graph->arena;
  LIST(const fp8c_tensor *) tensors = {0};
  EACH (input, graph->inputs)
    PUSH(arena, tensors, tensor_from_port(graph, input));
  EACH (output, graph->outputs)
    if (!output->overwrites)
      PUSH(arena, tensors, tensor_from_port(graph, output));
  fp8c_descriptor *descriptor = NEW(arena, fp8c_descriptor);
  *descriptor = (fp8c_descriptor){.size = sizeof *descriptor,
                                  .abi_version = FP8C_ABI_VERSION,
                                  .graph_name = graph->name,
                                  .entries = entries_using(graph, ROLE_INPUT),
                                  .dimension_count = graph->open.count,
                                  .dimension_names = graph->open.names,
                                  .tensor_count = tensors.count,
                                  .tensors = tensors.items};
  EACH (input, graph->inputs)
    descriptor->entries |= input->constant ? PREPARE : 0;
  return descriptor;
}

fp8c_descriptor *descriptor_from_plan(const Plan *plan) {
  fp8c_descriptor *descriptor = descriptor_from_graph(plan->graph);
  EACH (planned, plan->buffers) {
    const Buffer *buffer = &planned->layout;
    assert(descriptor->tensors);
    fp8c_tensor *tensor = buffer->space == SPACE_TENSOR ? (fp8c_tensor *)descriptor->tensors[buffer->tensor] : NULL;
    if (tensor && tensor->role == FP8C_INPUT &&
        (buffer->first_launch == NO_LAUNCH || plan->launches.items[buffer->last_launch].entry != FP8C_BACKWARD))
      tensor->unread = tensor->entries & BACKWARD;
  }
  return descriptor;
}

// Experts' values are told as one: a stack, or all of their rows in turn.
static Node *over_experts(Arena *arena, const Node *node) {
  Node *whole = arena_copy(arena, node, sizeof *node);
  Shape *shape = &whole->shape;
  if (node->experts && !node_elements(node).routing && shape->rank == MAX_RANK) {
    shape->dims[0] = dim_over_experts(shape->dims[0], node->experts);
  } else if (node->experts && !node_elements(node).routing) {
    memmove(shape->dims + 1, shape->dims, sizeof(Dim) * (size_t)shape->rank++);
    shape->dims[0] = dim_fixed(node->experts);
  }
  for (int axis = 0; axis < shape->rank; axis++)
    shape->dims[axis] = dim_over_routing(shape->dims[axis]);
  return whole;
}

fp8c_probe *descriptor_probe(const Graph *graph, const Node *node, const char *name, fp8c_probe_kind kind,
                             fp8c_entry entry) {
  Port port = {.name = name ? name : node_describe(graph->arena, node), .node = over_experts(graph->arena, node)};
  const Source *source = node->where.source;
  fp8c_probe *probe = NEW(graph->arena, fp8c_probe);
  *probe = (fp8c_probe){.size = sizeof *probe,
                        .kind = kind,
                        .entry = entry,
                        .value = tensor_from_port(graph, &port),
                        .operation = ops[node->op].name,
                        .file = source ? source->path : graph->name,
                        .line = node->where.line,
                        .column = node->where.column};
  return probe;
}
