#include "frontend/cli/idle_options.h"

void note_idle_option(const Options *options, const char *spelling, const char *reason) {
  if (table_find(&options->given, spelling))
    print_note("%s has no effect: %s", spelling, reason);
}

void note_idle_graph_options(const Options *options, const Pipeline *pipeline) {
  bool has_fp8_cast = false;
  EACH (node, pipeline->graph->nodes)
    has_fp8_cast |= node_is_fp8_cast(*node);
  if (!options->instantiation.trains)
    note_idle_option(options, "--recompute", "it needs --train");
  if (!pipeline->elaborator->uses_default_recipe)
    note_idle_option(options, "--recipe", "it is for a linear that has a wide weight and names no recipe of its own");
  if (!has_fp8_cast)
    note_idle_option(options, "--stats", "the graph has no cast to FP8");
}
