#include "codegen/descriptor.h"

_Static_assert((int)DTYPE_E5M2FNUZ == FP8C_E5M2FNUZ && (int)DTYPE_BF16 == FP8C_BF16, "DType is numbered as fp8c_type");

static fp8c_tensor *tensor_from_port(Arena *arena, const Port *port, fp8c_role role) {
  const Shape *shape = &port->node->shape;
  fp8c_tensor *tensor = NEW(arena, fp8c_tensor);
  *tensor = (fp8c_tensor){.size = sizeof *tensor,
                          .name = port->name,
                          .role = role,
                          .type = (fp8c_type)port->node->dtype,
                          .entries = 1U << FP8C_FORWARD,
                          .rank = shape->rank};
  for (int axis = 0; axis < shape->rank; axis++)
    tensor->shape[axis] = (fp8c_extent){shape->dims[axis].factor, shape->dims[axis].powers};
  return tensor;
}

fp8c_descriptor *descriptor_from_graph(const Graph *graph) {
  Arena *arena = graph->arena;
  LIST(const fp8c_tensor *) tensors = {0};
  EACH (input, graph->inputs)
    PUSH(arena, tensors, tensor_from_port(arena, input, FP8C_INPUT));
  EACH (output, graph->outputs)
    PUSH(arena, tensors, tensor_from_port(arena, output, FP8C_OUTPUT));
  fp8c_descriptor *descriptor = NEW(arena, fp8c_descriptor);
  *descriptor = (fp8c_descriptor){.size = sizeof *descriptor,
                                  .abi_version = FP8C_ABI_VERSION,
                                  .graph_name = graph->name,
                                  .dimension_count = graph->open.count,
                                  .dimension_names = graph->open.names,
                                  .tensor_count = tensors.count,
                                  .tensors = tensors.items};
  return descriptor;
}
