#include "passes/fusion/stores.h"

static void rebuild(Schedule *schedule, Step *step) {
  step_set_body(step, step_body_for(schedule, schedule->graph->arena, step, step->roots));
}

// A kernel that computed one side of a concat would need the other side's operands to store all of it.
static bool reads_later_value(const Schedule *schedule, const Step *step, const Body *body) {
  EACH (read, body->reads) {
    const Step *source = schedule->producer[(*read)->id];
    if (source && source->position > step->position)
      return true;
  }
  return false;
}

// How the kernel's traffic changes with the values now materialised; infinite if it can no longer be built as well.
static double traffic_change(Schedule *schedule, const Step *step) {
  Arena scratch = arena_scratch(schedule->graph->arena);
  Body body = step_body_for(schedule, &scratch, step, step->roots);
  double change = __builtin_inf();
  if (!body.refusal && !reads_later_value(schedule, step, &body) &&
      body_count_indexed(&body) <= body_count_indexed(&step->body))
    change = body_bytes_moved(&body) - body_bytes_moved(&step->body);
  arena_release(&scratch);
  return change;
}

// Tries letting the first kernel that computes `node` store it, and the others load it.
static void store_if_cheaper(Schedule *schedule, Node *node, StepList candidates) {
  StepList kernels = {candidates.items, 0, candidates.capacity};
  EACH (step, candidates)
    if (body_computes(&(*step)->body, node))
      kernels.items[kernels.count++] = *step;
  Step *producer = schedule->producer[node->id];
  if (kernels.count < 2 || (producer && producer != kernels.items[0]))
    return;
  Step *first = kernels.items[0];
  bool outlives_prepare = first->phase == PHASE_PREPARE && kernels.items[kernels.count - 1]->phase != PHASE_PREPARE;
  if (first->body.guard || first->phase == PHASE_UPDATE || outlives_prepare)
    return;
  if (!producer)
    PUSH(schedule->graph->arena, first->roots, node);
  schedule->boundaries.materialised[node->id] = true;
  double change = 0;
  EACH (step, kernels)
    change += traffic_change(schedule, *step);
  if (change < 0) {
    schedule->producer[node->id] = first;
    EACH (step, kernels)
      rebuild(schedule, *step);
    return;
  }
  schedule->boundaries.materialised[node->id] = false;
  first->roots.count -= !producer;
}

// Users come first, so that as much of a tree as possible is computed only once.
void store_shared_values(Schedule *schedule) {
  Arena scratch = arena_scratch(schedule->graph->arena);
  StepList *computed_in = NEW_ARRAY(&scratch, StepList, schedule->graph->nodes.count);
  EACH (step, schedule->steps)
    if (*step)
      EACH (term, (*step)->body.terms) {
        StepList *steps = &computed_in[(*term)->node->id];
        bool listed = steps->count && steps->items[steps->count - 1] == *step;
        if (term_computes(*term) && !listed)
          PUSH(&scratch, *steps, *step);
      }
  NodeList live = graph_live_nodes(schedule->graph, &scratch);
  for (int i = live.count - 1; i >= 0; i--)
    if (!schedule->boundaries.materialised[live.items[i]->id] && !dim_is(node_elements(live.items[i]), 1))
      store_if_cheaper(schedule, live.items[i], computed_in[live.items[i]->id]);
  arena_release(&scratch);
}

void drop_unread_values(Schedule *schedule) {
  Graph *graph = schedule->graph;
  bool *unread = schedule->boundaries.unread;
  for (int id = 0; id < graph->nodes.count; id++)
    unread[id] = true;
  EACH (output, graph->outputs)
    unread[schedule_holder(schedule, output->node)->id] = false;
  for (int position = schedule->steps.count - 1; position >= 0; position--) {
    Step *step = schedule->steps.items[position];
    if (!step)
      continue;
    bool on_cublas = step->is_gemm && !step->body.products.count;
    if (!on_cublas)
      rebuild(schedule, step);
    if (on_cublas ? unread[step->gemm.result->id] : !step->body.writes.count)
      schedule->steps.items[position] = NULL;
    else
      EACH (read, step->reads)
        unread[(*read)->id] = false;
  }
}
