#include "passes/cuts.h"

#include <assert.h>

// A memory-bound kernel has time for some tens of instructions an element, and registers for a few inputs.
enum { LARGEST_CONE = 96, MOST_LARGE_INPUTS = 6 };

typedef struct {
  Schedule *schedule;
  Arena *arena;
  NodeList live;
  int *visited_by;
  int64_t *piece_width; // The widest window that straddles no concat in the cone.
} Cutter;

static bool is_always_stored(const Schedule *schedule, Node *node) {
  OpClass class = node_class(node);
  return node->op == OP_INPUT || class == CLASS_MATRIX || class == CLASS_FOLD ||
         production_of(&schedule->boundaries.storage, node).kind == WRITE_TRANSPOSED;
}

static bool cone_is_too_large(const Cutter *cutter, Node *root) {
  const Node *cone[LARGEST_CONE + MAX_OPERANDS] = {root};
  int size = 1, large_inputs = 0;
  for (int next = 0; next < size && size < LARGEST_CONE; next++)
    for (int i = 0; i < cone[next]->operand_count; i++) {
      const Node *operand = cone[next]->operands[i];
      if (cutter->visited_by[operand->id] == root->id + 1 || node_is_literal(operand))
        continue;
      cutter->visited_by[operand->id] = root->id + 1;
      if (!cutter->schedule->boundaries.cut[operand->id])
        cone[size++] = operand;
      else
        large_inputs += dim_equal(node_elements(operand), node_elements(root));
    }
  return size >= LARGEST_CONE || large_inputs >= MOST_LARGE_INPUTS;
}

// The one operand as large as `node`, if `node` is a step of quantising it: a widening, a scaling, a clamp or an abs.
static Node *quantised_operand(const Node *node) {
  bool widens = node->op == OP_CAST && dtype_holds(node->dtype, node->operands[0]->dtype);
  if (!widens && node->op != OP_ABS && node->op != OP_MUL && node->op != OP_DIV && node->op != OP_MINIMUM &&
      node->op != OP_MAXIMUM)
    return NULL;
  Node *found = NULL;
  for (int i = 0; i < node->operand_count; i++)
    if (dim_equal(node_elements(node->operands[i]), node_elements(node))) {
      if (found)
        return NULL;
      found = node->operands[i];
    }
  return found;
}

static void wall_off(Boundaries *boundaries, const Node *node) {
  if (node_class(node) != CLASS_LEAF && !dim_is(node_elements(node), 1))
    boundaries->cut[node->id] = boundaries->walled[node->id] = true;
}

// With a fusion off, the value on its border goes through memory.
static void wall_off_unfused(const Cutter *cutter, const Node *node) {
  Boundaries *boundaries = &cutter->schedule->boundaries;
  Fusions fusions = cutter->schedule->fusions;
  if (!(fusions & FUSE_TRANSPOSE) && node->op == OP_TRANSPOSE && boundaries->cut[node->id])
    wall_off(boundaries, node->operands[0]);
  bool quantises = (node->op == OP_CAST && dtype_is_fp8(node->dtype)) || (node->amax && !node->operands[0]->amax);
  if (!(fusions & FUSE_PRODUCERS) && quantises) {
    const Node *produced = node->operands[0];
    while (quantised_operand(produced))
      produced = quantised_operand(produced);
    wall_off(boundaries, produced);
  }
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static int64_t piece_width(const Cutter *cutter, const Node *node) {
  Dim columns = shape_columns(&node->shape);
  bool joins = node->op == OP_CONCAT && node->attributes.axis == node->shape.rank - 1;
  int64_t width = columns.factor;
  for (int i = 0; i < node->operand_count && node_class(node) != CLASS_FOLD; i++) {
    const Node *operand = node->operands[i];
    Dim operand_columns = shape_columns(&operand->shape);
    bool inlined = !cutter->schedule->boundaries.cut[operand->id];
    if (joins || dim_equal(operand_columns, columns))
      width = common_divisor(width, inlined ? cutter->piece_width[operand->id] : operand_columns.factor);
  }
  return width;
}

static Domain domain_for(const Cutter *cutter, Node *node) {
  Production production = production_of(&cutter->schedule->boundaries.storage, node);
  const Node *source = production.source;
  Domain pieces = {production.domain.rows, dim_fixed(cutter->piece_width[source->id])};
  bool inlined = source == node || !cutter->schedule->boundaries.cut[source->id];
  bool splits = inlined && dim_equal(production.domain.columns, shape_columns(&source->shape)) &&
                domain_pieces(pieces, production.domain.columns);
  return splits ? pieces : production.domain;
}

static Step *make_step(const Cutter *cutter, Node *node) {
  Schedule *schedule = cutter->schedule;
  Arena *arena = schedule->graph->arena;
  Step *step = NEW(arena, Step);
  PUSH(arena, step->members, node);
  step->is_gemm = node_class(node) == CLASS_MATRIX;
  if (!step->is_gemm) {
    step->body = body_build(&schedule->boundaries, arena, step->members, domain_for(cutter, node));
    assert(!step->body.refusal);
    step->reads = step->body.reads;
    return step;
  }
  step->gemm = gemm_describe(node);
  for (GemmRole role = 0; role < GEMM_OPERAND_COUNT; role++)
    if (step->gemm.operands[role].node)
      PUSH(arena, step->reads, schedule_home(schedule, step->gemm.operands[role].node));
  return step;
}

// Users come first, since they decide what is needed. An empty value needs no step.
static void make_needed_steps(const Cutter *cutter) {
  Schedule *schedule = cutter->schedule;
  bool *needed = NEW_ARRAY(cutter->arena, bool, schedule->graph->node_count);
  EACH (output, schedule->graph->outputs)
    needed[schedule_home(schedule, output->node)->id] = true;
  for (int i = cutter->live.count - 1; i >= 0; i--) {
    Node *node = cutter->live.items[i];
    bool wanted = needed[node->id] && node->op != OP_INPUT && !dim_is(node_elements(node), 0);
    Step *step = schedule->owner[node->id] = wanted ? make_step(cutter, node) : NULL;
    if (step)
      EACH (read, step->reads)
        needed[(*read)->id] = true;
  }
}

void cuts_make_steps(Schedule *schedule) {
  Graph *graph = schedule->graph;
  Boundaries *boundaries = &schedule->boundaries;
  Arena scratch = arena_scratch(graph->arena);
  Cutter cutter = {schedule, &scratch, graph_live_nodes(graph, &scratch), NEW_ARRAY(&scratch, int, graph->node_count),
                   NEW_ARRAY(&scratch, int64_t, graph->node_count)};
  EACH (node, cutter.live) {
    boundaries->cut[(*node)->id] = is_always_stored(schedule, *node) || cone_is_too_large(&cutter, *node);
    wall_off_unfused(&cutter, *node);
  }
  EACH (node, cutter.live)
    cutter.piece_width[(*node)->id] = piece_width(&cutter, *node);
  // The indexed path cuts values that steps built before it have inlined, so those are built again.
  boundaries->may_cut = true;
  do {
    boundaries->has_cut = false;
    make_needed_steps(&cutter);
  } while (boundaries->has_cut);
  boundaries->may_cut = false;
  EACH (node, cutter.live) {
    Step *step = schedule->owner[(*node)->id];
    if (!step)
      continue;
    step->position = schedule->steps.count;
    PUSH(graph->arena, schedule->steps, step);
    EACH (read, step->reads)
      if (schedule->owner[(*read)->id])
        step->depth = MAX(step->depth, schedule->owner[(*read)->id]->depth + 1);
  }
  arena_release(&scratch);
}
