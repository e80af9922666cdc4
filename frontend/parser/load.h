// From a model's text to its graph, with the built-in library in scope.
#pragma once

#include "frontend/cli/options.h"

// Each returns NULL after an error.
const Module *load_library(Context *context);
const Source *load_source(Context *context, const char *path);
Elaborator *load_graph(Context *context, const Module *library, const Source *source, const Instantiation *choices);

// Adds the file's rules to `rules`.
bool load_rules(Context *context, const Module *library, const char *path, Module *rules);
// The command line's model, ready for the passes.
bool load_pipeline(Context *context, const Options *options, Pipeline *pipeline);
