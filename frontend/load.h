// From a model's text to its graph, with the built-in library in scope.
#pragma once

#include "ir/instantiate.h"

// Each returns NULL after an error.
const Module *load_library(Context *context);
Graph *load_graph_from_source(Context *context, const Module *library, const Source *source,
                              const Instantiation *choices);
Graph *load_graph(Context *context, const Module *library, const char *path, const Instantiation *choices);
