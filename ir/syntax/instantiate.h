// Turns one `graph` of a parsed file into a Graph: its dimensions, inputs, body and outputs.
#pragma once

#include "ir/syntax/elaborate.h"

// One -D NAME=SIZE.
typedef struct {
  const char *name;
  int64_t size;
} Define;

typedef LIST(Define) DefineList;

typedef struct {
  const char *graph_name; // May be NULL if the file has one graph.
  DefineList defines;
  const char *recipe; // For each `linear` that names none. May be NULL.
  bool trains;
  const char *forced_recipe; // Unless NULL, overrides the recipe of every `linear`.
} Instantiation;

// The elaborator holds the graph, and can extend it with gradients. NULL after an error.
Elaborator *graph_instantiate(Context *context, const Source *source, const Module *module,
                              const Instantiation *choices);
