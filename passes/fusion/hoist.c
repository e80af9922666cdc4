#include "passes/fusion/hoist.h"

static bool is_constant(const Schedule *schedule, const Node *stored) {
  if (stored->op == OP_INPUT)
    return schedule->graph->inputs.items[stored->attributes.index].constant;
  return schedule->producer[stored->id] && schedule->producer[stored->id]->phase == PHASE_PREPARE;
}

static bool is_fixed(const Node *node) {
  return dim_is_fixed(node_elements(node)) && (node->op != OP_SIZE || dim_is_fixed(node->attributes.size));
}

bool hoist_reads_only_constants(const Schedule *schedule, const Step *step) {
  bool constant = true;
  EACH (read, step->reads)
    constant &= is_constant(schedule, *read);
  return constant;
}

static bool has_fixed_sizes(const Step *step) {
  bool fixed = is_fixed(step->roots.items[0]);
  EACH (read, step->reads)
    fixed &= is_fixed(*read);
  EACH (term, step->body.terms)
    fixed &= is_fixed((*term)->node);
  return fixed;
}

// An FP8 weight is kept small on purpose. A scale may grow: it is a vector, or one value a block.
static bool would_widen(const Step *step) {
  const Node *node = step->roots.items[0];
  double largest_source = 0;
  EACH (read, step->reads)
    largest_source = MAX(largest_source, dim_estimate(node_bytes(*read)));
  bool is_matrix = !dim_is(shape_rows(&node->shape), 1) && !dim_is(shape_columns(&node->shape), 1);
  return is_matrix && node->op != OP_BLOCK_SCALES && dim_estimate(node_bytes(node)) > largest_source;
}

const char *hoist_obstacle(const Step *step) {
  return !has_fixed_sizes(step) ? "a dimension is open"
         : would_widen(step)    ? "it is larger than the constant that it comes from"
                                : NULL;
}

void hoist_constant_steps(Schedule *schedule, NodeList live) {
  Graph *graph = schedule->graph;
  Arena scratch = arena_scratch(graph->arena);
  bool *is_output = NEW_ARRAY(&scratch, bool, graph->nodes.count), has_constants = false;
  EACH (output, graph->outputs)
    is_output[schedule_holder(schedule, output->node)->id] = true;
  EACH (input, graph->inputs)
    has_constants |= input->constant;
  EACH (node, live) {
    Step *step = schedule->producer[(*node)->id];
    if (has_constants && step && !is_output[(*node)->id] && hoist_reads_only_constants(schedule, step) &&
        !hoist_obstacle(step))
      step->phase = PHASE_PREPARE;
  }
  arena_release(&scratch);
}
