// The expression tree under a node: what its kernel would compute, and the materialised values that it would load.
#pragma once

#include "ir/graph/graph.h"

// A memory-bound kernel has time for some tens of instructions an element.
enum { LARGEST_TREE = 96 };

typedef struct {
  const Node *inlined[LARGEST_TREE + MAX_OPERANDS]; // The root is the first.
  const Node *loaded[LARGEST_TREE * MAX_OPERANDS];
  int inlined_count, loaded_count;
} Tree;

typedef struct {
  const bool *materialised;
  int *visited_in, *walks; // By node id, the last walk that saw it; and how many there have been.
} TreeWalker;

TreeWalker tree_walker_new(Arena *arena, const Graph *graph, const bool *materialised);
// Stops early at LARGEST_TREE.
void tree_walk(const TreeWalker *walker, const Node *root, Tree *tree);
// Those with as many elements as the root.
int tree_large_inputs(const Tree *tree);
bool tree_is_too_large(const TreeWalker *walker, const Node *root);
