#include "frontend/cli/idle_options.h"

void note_idle_option(const Options *options, const char *spelling, const char *reason) {
  if (table_find(&options->given, spelling))
    print_note("%s has no effect: %s", spelling, reason);
}

void note_idle_graph_options(const Options *options, const Pipeline *pipeline) {
  bool has_fp8_cast = false, has_fp8 = false;
  EACH (node, pipeline->graph->nodes) {
    has_fp8_cast |= node_is_fp8_cast(*node);
    has_fp8 |= dtype_is_fp8((*node)->dtype);
  }
  bool recomputes_experts = pipeline->graph->routings.count && options->passes.recompute == RECOMPUTE_ALL;
  if (!options->instantiation.trains)
    note_idle_option(options, "--recompute", "it needs --train");
  else if (!has_fp8 && !recomputes_experts)
    note_idle_option(options, "--recompute", "the graph has no FP8 copy to cast again");
  if (!pipeline->elaborator->uses_default_recipe)
    note_idle_option(options, "--recipe", "it is for a linear that has a wide weight and names no recipe of its own");
  if (!has_fp8_cast)
    note_idle_option(options, "--stats", "the graph has no cast to FP8");
}

static bool prepare_reads(const Schedule *schedule, const Node *input) {
  EACH (step, schedule->steps)
    EACH (read, (*step)->reads)
      if ((*step)->phase == PHASE_PREPARE && schedule_holder(schedule, *read) == input)
        return true;
  return false;
}

void note_idle_kept_casts(const Options *options, const Schedule *schedule) {
  EACH (name, options->kept)
    EACH (input, schedule->graph->inputs)
      if (text_equal(input->name, *name) && !prepare_reads(schedule, input->node))
        print_note("--keep-casts=%s has no effect: prepare makes no cast of it", *name);
}
