#include "passes/fusion/updates.h"

#include <assert.h>
#include <stdlib.h>

enum { MOST_IN_A_GROUP = 6 };

typedef struct {
  Schedule *schedule;
  const TreeWalker *walker;
  Arena *arena;
  // By node id.
  Node **update_of; // A state's input.
  bool *is_update;
  NodeList *groups;
} Updater;

static int64_t size_of(const Node *state) { return node_elements(state).factor; }

static bool moves_elements(const Node *node) {
  OpClass class = node_class(node);
  return class == CLASS_FOLD || class == CLASS_BLOCKWISE || class == CLASS_EXPERTS ||
         (class == CLASS_VIEW && !node_is_reshape(node));
}

// Whether no element moves on its way to the root. With `may_shift`, a history may: within one block, that is safe
// behind a barrier.
static bool is_elementwise(const Tree *tree, const Node *state, bool may_shift) {
  may_shift &= size_of(state) <= LARGEST_SINGLE_BLOCK;
  for (int i = 0; i < tree->inlined_count; i++)
    may_shift &= tree->inlined[i]->shape.rank <= 1;
  for (int i = 0; i < tree->inlined_count; i++)
    if (moves_elements(tree->inlined[i]) && !(may_shift && tree->inlined[i]->op == OP_SHIFT_IN))
      return false;
  return true;
}

static void add_member(Arena *arena, NodeList *group, Node *update) {
  if (nodes_contain(*group, update))
    return;
  PUSH(arena, *group, update);
  for (int i = group->count - 1; i && group->items[i - 1]->id > update->id; i--) {
    group->items[i] = group->items[i - 1];
    group->items[i - 1] = update;
  }
}

static void add_with_its_group(const Updater *updater, NodeList *group, Node *update) {
  add_member(updater->arena, group, update);
  EACH (member, updater->groups[update->id])
    add_member(updater->arena, group, *member);
}

// A kernel loads whole chunks before it stores any, but scalars only as it goes. Nor may one root be another's copy.
static bool can_share(const Updater *updater, const Node *update) {
  assert(update);
  Tree tree;
  tree_walk(updater->walker, update, &tree);
  return size_of(update) > 1 && is_elementwise(&tree, update, false) && !updater->is_update[update->operands[0]->id];
}

static bool try_in_place(const Updater *updater, Node *update) {
  Tree tree;
  tree_walk(updater->walker, update, &tree);
  NodeList group = {0};
  bool reads_own = false;
  for (int i = 0; i < tree.loaded_count; i++) {
    const Node *source = schedule_holder(updater->schedule, tree.loaded[i]);
    Node *other = updater->update_of[source->id];
    reads_own |= other == update;
    if (!other || other == update || size_of(source) < size_of(update))
      continue;
    if (!shape_equal(&source->shape, &update->shape) || !can_share(updater, update) || !can_share(updater, other))
      return false;
    add_with_its_group(updater, &group, update);
    add_with_its_group(updater, &group, other);
  }
  if (tree.inlined_count >= LARGEST_TREE || group.count > MOST_IN_A_GROUP ||
      (reads_own && !is_elementwise(&tree, update, true)))
    return false;
  EACH (member, group)
    updater->groups[(*member)->id] = group;
  return true;
}

// A result that is made from state, such as a narrow copy of new weights, reads what the updates read. It can join
// their kernel if no other kernel needs it.
static bool can_wait_for_updates(const Updater *updater, const Node *result, const int *uses) {
  const Schedule *schedule = updater->schedule;
  int other_uses = uses[result->id] - 1;
  for (int i = 0; other_uses && i < schedule->graph->outputs.count; i++) {
    const Port *output = &schedule->graph->outputs.items[i];
    other_uses -= output->role == ROLE_STATE && output->node->operands[0] == result;
  }
  return !other_uses && !schedule->boundaries.materialised[result->id] && schedule_holder(schedule, result) == result &&
         dim_is_fixed(node_elements(result)) && size_of(result) > LARGEST_SINGLE_BLOCK;
}

NodeList *updates_group(Schedule *schedule, const TreeWalker *walker, const int *uses, Arena *arena) {
  const Graph *graph = schedule->graph;
  int count = graph->nodes.count;
  Updater updater = {schedule,
                     walker,
                     arena,
                     NEW_ARRAY(arena, Node *, count),
                     NEW_ARRAY(arena, bool, count),
                     NEW_ARRAY(arena, NodeList, count)};
  EACH (output, graph->outputs)
    if (output->role == ROLE_STATE) {
      updater.update_of[output->overwrites->id] = output->node;
      updater.is_update[output->node->id] = true;
      schedule->boundaries.materialised[output->node->id] = false;
    }
  // One state's copy may be a copy of another's; both then read the value below.
  EACH (output, graph->outputs)
    if (output->role == ROLE_STATE && !try_in_place(&updater, output->node)) {
      const Node *value = output->node;
      while (updater.is_update[value->id])
        value = value->operands[0];
      schedule->boundaries.materialised[value->id] = true;
    }
  EACH (output, graph->outputs)
    if (output->role == ROLE_OUTPUT && !graph->trains && can_wait_for_updates(&updater, output->node, uses))
      try_in_place(&updater, output->node);
  return updater.groups;
}

static int by_size(const void *left, const void *right) {
  const Step *a = *(Step *const *)left, *b = *(Step *const *)right;
  int64_t first = size_of(a->roots.items[0]), second = size_of(b->roots.items[0]);
  return first != second ? (first < second) - (first > second) : a->position - b->position;
}

void updates_order(Schedule *schedule) {
  Step **steps = schedule->steps.items;
  int first = schedule->steps.count;
  while (first && steps[first - 1]->phase == PHASE_UPDATE)
    first--;
  if (first < schedule->steps.count)
    qsort(steps + first, (size_t)(schedule->steps.count - first), sizeof(Step *), by_size);
  for (int position = first; position < schedule->steps.count; position++)
    steps[position]->position = position;
}
