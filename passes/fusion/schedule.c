#include "passes/fusion/schedule.h"

#include <assert.h>

#include "ir/syntax/print.h"
#include "passes/kernel/build.h"

NodeList step_gemms(Arena *arena, const Step *step) {
  NodeList gemms = {0};
  EACH (product, step->body.products)
    if (!nodes_contain(gemms, (*product)->node))
      PUSH(arena, gemms, (*product)->node);
  return gemms;
}

Body step_body_for(Schedule *schedule, Arena *arena, const Step *step, NodeList roots) {
  return body_build(&schedule->boundaries, arena, roots, step_gemms(arena, step), step->body.domain);
}

void step_set_body(Step *step, Body body) {
  assert(!body.refusal);
  step->body = body;
  step->reads = body.reads;
  step->is_gemm = body.products.count;
  if (step->is_gemm)
    step->gemm = gemm_describe(body.products.items[0]->node);
}

Node *schedule_holder(const Schedule *schedule, const Node *node) {
  return schedule->boundaries.storage.holder[node->id];
}

const char **schedule_name_nodes(const Schedule *schedule) {
  const Graph *graph = schedule->graph;
  bool *stored = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
  for (int id = 0; id < graph->nodes.count; id++)
    stored[id] = !schedule->boundaries.unread[id];
  return graph_name_nodes(graph, stored);
}

void schedule_print(Text *out, const Schedule *schedule) {
  const Graph *graph = schedule->graph;
  const char **comments = NEW_ARRAY(graph->arena, const char *, graph->nodes.count);
  EACH (step, schedule->steps)
    EACH (root, (*step)->roots)
      if (!schedule->boundaries.unread[(*root)->id])
        comments[(*root)->id] =
            arena_format(graph->arena, "stored by %s %d", (*step)->is_gemm ? "gemm" : "kernel", (*step)->position + 1);
  graph_print(out, graph, schedule_name_nodes(schedule), comments);
}
