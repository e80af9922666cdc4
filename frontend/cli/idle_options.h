// Notes on options that are valid, but would do nothing with this model or beside the other options.
#pragma once

#include "frontend/cli/options.h"

// If the option was given: "--name has no effect: REASON".
void note_idle_option(const Options *options, const char *spelling, const char *reason);
// For the options that shape the graph, once the passes have run.
void note_idle_graph_options(const Options *options, const Pipeline *pipeline);
void note_idle_kept_casts(const Options *options, const Schedule *schedule);
