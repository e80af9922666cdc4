// Forward keeps only GEMM results and their sums, reductions with the scales made from them, and FP8 copies. Other
// values are cheaper to compute again, inside kernels that read their sources anyway, than to write and read back.
#include "passes/training/split_backward.h"

#include "ir/typecheck/typecheck.h"

const char *const recompute_names[RECOMPUTE_COUNT] = {"auto", "weights", "all"};

typedef struct {
  bool forward;       // The forward outputs need it.
  bool late;          // Only backward can compute it: it needs a gradient, or the state as backward finds it.
  bool touched;       // Some kernel of backward computes or reads it in any case.
  bool weight;        // It leads to the second operand of a forward GEMM, or is made only from what does.
  bool feeds_gemm;    // A GEMM of backward reads it.
  bool small;         // A reduction, or made from reductions alone.
  bool extra_fold;    // Small, and takes a reduction that forward would not otherwise make.
  bool normalises;    // It uses statistics. Its gradient then needs whole rows, and cannot share a transposing kernel.
  bool reread;        // Backward reads all of its large sources in any case, in a kernel that could compute it too.
  bool is_stream;     // A sum of values with different origins. Computing it again would take every earlier layer's.
  bool is_scattered;  // Its rows go back to token order with no other GEMM on the way.
  bool saved, cloned; // Forward stores it; backward needs a version of it.
  const Node *origin; // For a large value, the last GEMM or stream that it is made from, if there is one.
  Node *in_backward;
} Traits;

typedef struct {
  Graph *graph;
  Recompute recompute;
  NodeList live;
  // By node id.
  const int *uses;
  Traits *traits;
} Splitter;

#define OF(node) (&splitter->traits[(node)->id])

static bool is_source(const Node *node) { return node->op == OP_INPUT || node_class(node) == CLASS_MATRIX; }

// The operands that a large value is made of, without its scales and gains.
static bool carries_data(const Node *node, const Node *operand) {
  if (node_class(node) == CLASS_FOLD)
    return operand == node->operands[0];
  if (node_class(node) == CLASS_EXPERTS)
    return operand->dtype != DTYPE_I32;
  return !is_source(node) && (node_class(node) == CLASS_VIEW || dim_equal(node_elements(node), node_elements(operand)));
}

static bool is_state(const Graph *graph, const Node *node) {
  return node_has_role(graph, node->op == OP_UNSTACK ? node->operands[0] : node, ROLE_STATE);
}

static void mark_forward(const Splitter *splitter) {
  EACH (output, splitter->graph->outputs)
    OF(output->node)->forward |= output->role == ROLE_OUTPUT;
  for (int n = splitter->live.count - 1; n >= 0; n--) {
    const Node *node = splitter->live.items[n];
    for (int i = 0; OF(node)->forward && i < node->operand_count; i++) {
      const Node *operand = node->operands[i];
      OF(operand)->forward = true;
      OF(operand)->is_scattered |=
          node->op == OP_SCATTER_ROWS || (OF(node)->is_scattered && node->experts && node_class(node) != CLASS_MATRIX);
      OF(operand)->weight |=
          node_class(node) == CLASS_MATRIX ? i == 1 : OF(node)->weight && carries_data(node, operand);
    }
  }
}

static void mark_late(const Splitter *splitter) {
  const Graph *graph = splitter->graph;
  EACH (item, splitter->live) {
    const Node *node = *item;
    OF(node)->late = node_has_role(graph, node, ROLE_OUTPUT_GRADIENT) || node_has_role(graph, node, ROLE_ACCUMULATOR);
    for (int i = 0; !OF(node)->forward && i < node->operand_count; i++)
      OF(node)->late |= OF(node->operands[i])->late || is_state(graph, node->operands[i]);
  }
}

static void mark_touched(const Splitter *splitter) {
  for (int n = splitter->live.count - 1; n >= 0; n--) {
    const Node *node = splitter->live.items[n];
    bool gemm = node_class(node) == CLASS_MATRIX;
    bool computed = !gemm && (OF(node)->late || (OF(node)->touched && node_class(node) != CLASS_FOLD));
    for (int i = 0; i < node->operand_count; i++) {
      OF(node->operands[i])->touched |= computed;
      OF(node->operands[i])->feeds_gemm |= gemm && OF(node)->late;
    }
  }
}

// A stream may also start from an input. The sum is then saved in place of a GEMM's result that nothing else uses.
static bool joins_stream(const Splitter *splitter, const Node *node) {
  if ((node->op != OP_ADD && node->op != OP_SUB) || !carries_data(node, node->operands[0]) ||
      !carries_data(node, node->operands[1]))
    return false;
  const Node *first = OF(node->operands[0])->origin, *second = OF(node->operands[1])->origin;
  if (first && second)
    return first != second;
  const Node *branch = node->operands[!first];
  while (node_is_reshape(branch) && splitter->uses[branch->id] == 1)
    branch = branch->operands[0];
  return node_class(branch) == CLASS_MATRIX && splitter->uses[branch->id] == 1;
}

static void derive_traits(const Splitter *splitter, const Node *node) {
  Traits *traits = OF(node);
  bool fold = node_class(node) == CLASS_FOLD, from_small = false, from_large = false, all_weights = true;
  traits->reread = !is_source(node) || traits->touched;
  traits->origin = node_class(node) == CLASS_MATRIX ? node : NULL;
  if (is_source(node))
    return;

  for (int i = 0; i < node->operand_count; i++) {
    const Node *operand = node->operands[i];
    const Traits *theirs = OF(operand);
    traits->normalises |= theirs->normalises;
    traits->extra_fold |= theirs->small && theirs->extra_fold;
    if (!carries_data(node, operand) || node_is_literal(operand))
      continue;
    *(theirs->small ? &from_small : &from_large) = true;
    traits->reread &= theirs->reread;
    all_weights &= theirs->weight;
    if (theirs->origin && !fold && (!traits->origin || theirs->origin->id > traits->origin->id))
      traits->origin = theirs->origin;
  }
  traits->is_stream = joins_stream(splitter, node);
  traits->origin = traits->is_stream ? node : traits->origin;
  traits->weight |= all_weights && from_large;
  traits->small = fold || (from_small && (!from_large || dim_is(node_elements(node), 1)));
  traits->extra_fold |= fold && !traits->forward;
  traits->normalises = fold ? !node->amax && !dim_is(node_elements(node), 1) : traits->normalises;
  traits->reread &= !traits->normalises;
}

static bool recasts(const Splitter *splitter, const Traits *copy) {
  return splitter->recompute == RECOMPUTE_ALL || (splitter->recompute == RECOMPUTE_WEIGHTS && copy->weight) ||
         copy->reread;
}

static bool should_save(const Splitter *splitter, const Node *node) {
  const Traits *traits = OF(node);
  if (traits->late || node_is_literal(node))
    return false;
  if (node->op == OP_INPUT || node_is_order(node))
    return true;
  for (int i = 0; i < node->operand_count; i++)
    if (is_state(splitter->graph, node->operands[i])) // It may have changed by then.
      return true;
  if (traits->small)
    return traits->forward || (traits->extra_fold && !traits->reread);
  if (dtype_is_fp8(node->dtype) || node->op == OP_BLOCK_SCALES)
    return traits->feeds_gemm && !recasts(splitter, traits);
  if (splitter->recompute == RECOMPUTE_ALL &&
      traits->is_scattered) // A row for each choice is the most that a layer has.
    return false;
  return (node_class(node) == CLASS_MATRIX || traits->is_stream) && traits->forward;
}

static void choose_saved(const Splitter *splitter) {
  EACH (output, splitter->graph->outputs)
    OF(output->node)->cloned |= output->role != ROLE_OUTPUT;
  for (int n = splitter->live.count - 1; n >= 0; n--) {
    const Node *node = splitter->live.items[n];
    OF(node)->saved = OF(node)->cloned && should_save(splitter, node);
    for (int i = 0; OF(node)->cloned && !OF(node)->saved && i < node->operand_count; i++)
      OF(node->operands[i])->cloned = true;
  }
}

static Node *saved(Graph *graph, Node *node) {
  return build_unary(&(Site){.graph = graph, .where = node->where}, OP_SAVED, node);
}

// A broadcast constant would be one node in both parts, and so be stored whole. Saving its scalar gives backward its
// own.
static Node *backward_version(const Splitter *splitter, Node *node) {
  Node *operands[MAX_OPERANDS] = {0};
  if (OF(node)->saved)
    return saved(splitter->graph, node);
  for (int i = 0; i < node->operand_count; i++)
    if (!(operands[i] = OF(node->operands[i])->in_backward))
      return NULL;
  Node *clone = graph_with_operands(splitter->graph, node, operands);
  if (clone != node || OF(node)->late || node->op != OP_BROADCAST || node_is_literal(operands[0]))
    return clone;
  return (operands[0] = saved(splitter->graph, operands[0])) ? graph_with_operands(splitter->graph, node, operands)
                                                             : NULL;
}

bool split_backward(Graph *graph, Recompute recompute) {
  Arena scratch = arena_scratch(graph->arena);
  NodeList live = graph_live_nodes(graph, &scratch);
  const Splitter *splitter = &(Splitter){graph, recompute, live, graph_count_uses(graph, live, &scratch),
                                         NEW_ARRAY(&scratch, Traits, graph->nodes.count)};
  mark_forward(splitter);
  mark_late(splitter);
  mark_touched(splitter);
  EACH (node, splitter->live)
    derive_traits(splitter, *node);
  choose_saved(splitter);
  EACH (node, splitter->live)
    OF(*node)->in_backward = OF(*node)->cloned ? backward_version(splitter, *node) : NULL;
  EACH (output, graph->outputs)
    if (output->role != ROLE_OUTPUT && !graph->context->error) {
      const Traits *traits = OF(output->node);
      output->node =
          traits->in_backward == output->node && !traits->late ? saved(graph, output->node) : traits->in_backward;
    }
  arena_release(&scratch);
  return !graph->context->error;
}
