// The pattern-replacement engine. A rule's pattern is matched against nodes; its guards and its replacement are
// ordinary expressions over what the pattern bound.
#pragma once

#include "ir/syntax.h"

// A name that every rule can use in its guards.
typedef struct {
  const char *name;
  bool holds;
} Fact;

// Applies the module's rules until none changes the graph. `fired`, if given, counts each rule's uses.
// Besides `facts`, rules see `used_once`: whether only the matched node uses its first operand.
bool rewrite_graph(Graph *graph, const Module *rules, const Fact *facts, int fact_count, int *fired);
