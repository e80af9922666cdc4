// The pattern-replacement engine. A rule's pattern is matched against nodes; its guards and its replacement are
// ordinary expressions over what the pattern bound.
#pragma once

#include "ir/graph/remark.h"
#include "ir/syntax/syntax.h"

enum { LARGEST_PATTERN = 32 }; // In operations.

// A truth about the compilation, such as what the target can do, that every rule's guards can use by name.
typedef struct {
  const char *name;
  bool holds;
} Fact;

typedef struct {
  const Module *rules;
  // Besides these, rules see `used_once`: whether only the matched node uses its first operand.
  const Fact *facts;
  int fact_count;
  int *fired;       // If given, counts each rule's uses.
  Remark on_firing; // The kind and the pass of the remark that each use of a rule makes.
} Rewriting;

// Applies the rules until none changes the graph.
bool rewrite_graph(Graph *graph, const Rewriting *rewriting);

// Whether the name stands for itself in a pattern, as a type does, instead of binding a value.
bool pattern_name_is_constant(const char *name);
// The op of this name, even if a func hides it.
const Definition *rule_find_op(const Module *module, const char *name);
