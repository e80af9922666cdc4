#include "passes/fusion/tree.h"

enum {
  MOST_LARGE_INPUTS = 6, // For a kernel's registers.
  MOST_INPUTS = 48,      // An op joins at most three trees, and a launch has room for 256 arguments.
};

TreeWalker tree_walker_new(Arena *arena, const Graph *graph, const bool *materialised) {
  return (TreeWalker){materialised, NEW_ARRAY(arena, int, graph->nodes.count), NEW(arena, int)};
}

void tree_walk(const TreeWalker *walker, const Node *root, Tree *tree) {
  int walk = ++*walker->walks;
  tree->inlined[0] = root;
  tree->inlined_count = 1;
  tree->loaded_count = 0;
  for (int next = 0; next < tree->inlined_count && tree->inlined_count < LARGEST_TREE; next++)
    for (int i = 0; i < tree->inlined[next]->operand_count; i++) {
      const Node *operand = tree->inlined[next]->operands[i];
      if (walker->visited_in[operand->id] == walk || node_is_literal(operand))
        continue;
      walker->visited_in[operand->id] = walk;
      if (walker->materialised[operand->id])
        tree->loaded[tree->loaded_count++] = operand;
      else
        tree->inlined[tree->inlined_count++] = operand;
    }
}

int tree_large_inputs(const Tree *tree) {
  int count = 0;
  for (int i = 0; i < tree->loaded_count; i++)
    count += dim_equal(node_elements(tree->loaded[i]), node_elements(tree->inlined[0]));
  return count;
}

bool tree_is_too_large(const TreeWalker *walker, const Node *root) {
  Tree tree;
  tree_walk(walker, root, &tree);
  return tree.inlined_count >= LARGEST_TREE || tree.loaded_count >= MOST_INPUTS ||
         tree_large_inputs(&tree) >= MOST_LARGE_INPUTS;
}
