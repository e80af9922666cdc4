#include "codegen/plan/probes.h"

#include "codegen/plan/descriptor.h"

enum { SCAN_THREADS = 256, SCANNED_BY_BLOCK = 64 * SCAN_THREADS };

int planner_add_probes(Planner *planner, KernelProbes probes) {
  Plan *plan = planner->plan;
  Buffer first = {SPACE_READINGS, plan->probes.count, NO_LAUNCH, NO_LAUNCH, .element_bytes = sizeof(fp8c_reading)};
  EACH (probe, probes) {
    const Node *node = probe->node;
    planner->counted[node->id] |= probe->kind == FP8C_CAST;
    PUSH(planner->arena, plan->probes,
         descriptor_probe(plan->graph, node, planner->names[node->id], probe->kind, planner->entry));
  }
  PUSH(planner->arena, plan->buffers, (PlannedBuffer){.layout = first, .name = "readings"});
  return plan->buffers.count - 1;
}

static int scan_kernel(Planner *planner, const Node *node) {
  Arena *arena = planner->arena;
  const char *type = emit_type_name(node->dtype);
  bool only_nan = planner->meant_infinities[node->id];
  const char *name = arena_format(arena, "fp8c_scan_%s%s", type, only_nan ? "_for_nan" : "");
  int *index = table_find(&planner->kernel_by_work, name);
  if (index)
    return *index;
  table_put(&planner->kernel_by_work, arena, name, index = NEW(arena, int));
  const char *definition =
      arena_format(arena,
                   "KERNEL(%1$d) %2$s(const %3$s *values, Reading *reading, Index count, Index columns, Index pitch) "
                   "{\n  scan<%4$s, %1$d>(values, reading, count, columns, pitch);\n}\n",
                   SCAN_THREADS, name, type, only_nan ? "ONLY_NAN" : "true");
  return *index = planner_add_kernel(planner, name, SCAN_THREADS, "Finds the first NaN and infinity.", definition);
}

static void add_scan(Planner *planner, const Node *node) {
  Arena *arena = planner->arena;
  Dim columns = shape_columns(&node->shape), count = dim_over_experts(node_elements(node), node->experts);
  PlannedLaunch launch = {.kind = LAUNCH_KERNEL,
                          .name = planner->names[node->id],
                          .description = "checks that it is finite",
                          .kernel = scan_kernel(planner, node),
                          .blocks = {blocks_for(count, SCANNED_BY_BLOCK), size_of_dim(dim_fixed(1))}};
  PUSH(arena, launch.buffers, planner_buffer(planner, node, BUFFER_VALUE));
  PUSH(arena, launch.buffers, planner_add_probes(planner, (KernelProbes){&(KernelProbe){node, FP8C_VALUE}, 1, 1}));
  Size sizes[] = {size_of_dim(count), size_of_dim(columns),
                  size_padded(columns, planner->schedule->boundaries.storage.pad_columns[node->id])};
  for (int i = 0; i < COUNT_OF(sizes); i++)
    PUSH(arena, launch.sizes, sizes[i]);
  traffic_add(arena, &launch.reads, node_bytes(node));
  planner_add_launch(planner, launch);
}

static fp8c_entry first_entry_using(const Port *input) {
  return input->constant                                                          ? FP8C_PREPARE
         : input->role == ROLE_OUTPUT_GRADIENT || input->role == ROLE_ACCUMULATOR ? FP8C_BACKWARD
                                                                                  : FP8C_FORWARD;
}

void planner_scan_inputs(Planner *planner) {
  const Graph *graph = planner->plan->graph;
  int *uses = graph_count_uses(graph, graph_live_nodes(graph, planner->arena), planner->arena);
  EACH (input, graph->inputs)
    if (uses[input->node->id] && input->node->dtype != DTYPE_I32 && first_entry_using(input) == planner->entry)
      add_scan(planner, input->node);
}

void planner_scan_results(Planner *planner, const Step *step) {
  if (step->is_gemm && (!step->body.products.count || body_can_be_left_to_library(&step->body)))
    add_scan(planner, step->gemm.result);
  EACH (write, step->body.writes)
    if (write->kind == WRITE_FOLDED && write->node->op == OP_SUM && !node_elements(write->node).routing &&
        !body_writes_before(&step->body, write))
      add_scan(planner, write->node);
}
