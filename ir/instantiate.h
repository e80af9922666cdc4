// Turns one `graph` of a parsed file into a Graph: its dimensions, inputs, body and outputs.
#pragma once

#include "ir/syntax.h"

typedef struct {
  const char *name;
  int64_t size;
} Define;

typedef LIST(Define) DefineList;

typedef struct {
  const char *graph_name; // May be NULL if the file has one graph.
  DefineList defines;
} Instantiation;

// NULL after an error.
Graph *graph_instantiate(Context *context, const Source *source, const Module *module, const Instantiation *choices);
