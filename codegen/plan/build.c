#include "codegen/plan/build.h"

#include "codegen/plan/gemm_launch.h"
#include "codegen/plan/kernel_launch.h"
#include "codegen/plan/memory.h"
#include "codegen/plan/probes.h"

static fp8c_entry entry_of(const Planner *planner, const Step *step) {
  if (step->phase == PHASE_PREPARE)
    return FP8C_PREPARE;
  return planner->plan->graph->trains && step->phase != PHASE_FORWARD ? FP8C_BACKWARD : FP8C_FORWARD;
}

static bool is_prepared(const Planner *planner, const Node *node) {
  const Step *producer = planner->schedule->producer[schedule_holder(planner->schedule, node)->id];
  return producer && producer->phase == PHASE_PREPARE;
}

static bool is_gemm_operand(const Schedule *schedule, const Step *step, const Node *read) {
  bool found = step->is_gemm && !step->body.products.count;
  EACH (product, step->body.products)
    for (int i = 0; i < (*product)->node->operand_count; i++)
      found |= schedule_holder(schedule, (*product)->node->operands[i]) == read;
  return found;
}

// Kernels read an amax where it accumulates. Only callers, GEMMs, later calls and the indexed path need it in its own
// type.
static void find_needed_values(const Planner *planner) {
  const Schedule *schedule = planner->schedule;
  EACH (output, schedule->graph->outputs)
    planner->needs_value[schedule_holder(schedule, output->node)->id] = true;
  EACH (step, schedule->steps) {
    EACH (read, (*step)->reads)
      planner->needs_value[(*read)->id] |= is_gemm_operand(schedule, *step, *read) ||
                                           schedule->boundaries.storage.saved[(*read)->id] ||
                                           (is_prepared(planner, *read) && (*step)->phase != PHASE_PREPARE);
    EACH (term, (*step)->body.terms)
      for (int i = 0; i < COUNT_OF((*term)->sources) && (*term)->sources[i]; i++)
        planner->needs_value[(*term)->sources[i]->id] |= (*term)->kind != TERM_LOAD;
  }
}

// Accumulators last for one call.
static void start_accumulators(Planner *planner) {
  PlannedLaunch fill = {.kind = LAUNCH_CLEAR_ACCUMULATORS, .name = "accumulators", .description = "with zeros"};
  EACH (step, planner->schedule->steps)
    EACH (write, (*step)->body.writes) {
      bool runs = write->kind == WRITE_FOLDED && write->node->amax && !write_regroups_columns(write) &&
                  entry_of(planner, *step) == planner->entry;
      planner->running[write->node->id] = runs;
      if (runs && !body_writes_before(&(*step)->body, write))
        traffic_add(
            planner->arena, &fill.writes,
            dim_multiply(dim_over_experts(node_elements(write->node), write->node->experts), dim_fixed(sizeof(float))));
    }
  if (fill.writes.count) {
    planner_need_clear_kernel(planner);
    planner_add_launch(planner, fill);
  }
}

static void plan_entry(Planner *planner, fp8c_entry entry) {
  planner->entry = entry;
  planner->previous_kernel = planner->step = NULL;
  bool checks = planner->plan->instruments.check_finite;
  if (checks)
    planner_scan_inputs(planner);
  start_accumulators(planner);
  EACH (step, planner->schedule->steps) {
    if (entry_of(planner, *step) != entry)
      continue;
    planner->step = *step;
    if ((*step)->is_gemm)
      planner_add_gemm(planner, *step);
    else
      planner_add_kernel_launch(planner, *step, (PlannedLaunch){.kind = LAUNCH_KERNEL});
    if (checks)
      planner_scan_results(planner, *step);
    EACH (root, (*step)->roots)
      if (entry == FP8C_PREPARE && planner->schedule->boundaries.storage.pad_rows[(*root)->id] &&
          node_class(*root) != CLASS_MATRIX && !planner->schedule->boundaries.unread[(*root)->id])
        planner_clear_padding_rows(planner, *root);
    planner->previous_kernel = (*step)->is_gemm ? NULL : *step;
  }
}

static void bind_tensor(Planner *planner, const Node *node, int tensor) {
  int index = planner_buffer(planner, node, BUFFER_VALUE);
  PlannedBuffer *buffer = &planner->plan->buffers.items[index];
  buffer->layout.space = SPACE_TENSOR;
  buffer->layout.tensor = tensor;
  buffer->layout.first_launch = NO_LAUNCH;
  buffer->is_result = tensor >= planner->plan->graph->inputs.count;
}

Plan *plan_build(const Schedule *schedule, bool reuse_buffers, Instruments instruments) {
  const Graph *graph = schedule->graph;
  Arena *arena = graph->arena;
  int count = graph->nodes.count;
  Plan *plan = NEW(arena, Plan);
  *plan = (Plan){.graph = graph, .instruments = instruments, .clear_kernel = -1, .gemm_kernel = -1};
  Planner planner = {.plan = plan,
                     .schedule = schedule,
                     .arena = arena,
                     .names = schedule_name_nodes(schedule),
                     .running = NEW_ARRAY(arena, bool, count),
                     .needs_value = NEW_ARRAY(arena, bool, count),
                     .counted = NEW_ARRAY(arena, bool, count),
                     .meant_infinities = graph_find_meant_infinities(graph),
                     .has_clean_padding = NEW_ARRAY(arena, bool, count)};
  planner.buffers = arena_allocate(arena, sizeof *planner.buffers * (size_t)count);
  const int *places = graph_output_tensors(graph, arena);
  for (int i = 0; i < graph->inputs.count; i++)
    bind_tensor(&planner, graph->inputs.items[i].node, i);
  for (int i = 0; i < graph->outputs.count; i++)
    bind_tensor(&planner, schedule_holder(schedule, graph->outputs.items[i].node), places[i]);
  find_needed_values(&planner);
  for (fp8c_entry entry = FP8C_PREPARE; entry <= FP8C_BACKWARD; entry++)
    plan_entry(&planner, entry);
  plan_memory(plan, reuse_buffers);
  return plan;
}
