#include "passes/fusion/scheduler.h"

#include "passes/fusion/epilogues.h"
#include "passes/fusion/materialise.h"
#include "passes/fusion/merge.h"
#include "passes/fusion/order.h"
#include "passes/fusion/stores.h"

Schedule *schedule_build(Graph *graph, Fusions fusions) {
  Arena *arena = graph->arena;
  int count = graph->nodes.count;
  Schedule *schedule = NEW(arena, Schedule);
  *schedule = (Schedule){.graph = graph, .fusions = fusions, .producer = NEW_ARRAY(arena, Step *, count)};
  schedule->boundaries = (Boundaries){.storage = storage_analyse(graph, arena),
                                      .is_served = !graph->trains,
                                      .materialised = NEW_ARRAY(arena, bool, count),
                                      .reloaded = NEW_ARRAY(arena, bool, count),
                                      .unread = NEW_ARRAY(arena, bool, count)};
  materialise_values(schedule);
  merge_kernels(schedule);
  store_shared_values(schedule);
  drop_unread_values(schedule);
  generate_gemms(schedule);
  if (fusions & GENERATE_GEMMS && fusions & FUSE_GEMM_CONSUMERS) {
    fuse_gemm_consumers(schedule);
    drop_unread_values(schedule);
  }
  order_steps(schedule);
  return schedule;
}
