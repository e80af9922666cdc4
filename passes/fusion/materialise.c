#include "passes/fusion/materialise.h"

#include <assert.h>

#include "passes/fusion/hoist.h"

// A memory-bound kernel has time for some tens of instructions an element, and registers for a few inputs.
enum { LARGEST_CONE = 96, MOST_LARGE_INPUTS = 6 };
// An op joins at most three cones, and a launch has room for 256 arguments.
enum { MOST_INPUTS = 48 };

typedef struct {
  Schedule *schedule;
  Arena *arena;
  NodeList live;
  int *visited_in, *walks; // By node id, the last walk that saw it; and how many there have been.
  Phase *phases;
  int64_t *piece_width; // The widest window that straddles no concat in the cone.
} Cutter;

static bool is_always_stored(const Schedule *schedule, Node *node) {
  OpClass class = node_class(node);
  if (class == CLASS_FOLD)
    return !fold_is_tiny(&schedule->boundaries.storage, node);
  return node->op == OP_INPUT || node->op == OP_SAVED || node->op == OP_BLOCK_SCALES || class == CLASS_MATRIX ||
         production_of(&schedule->boundaries.storage, node).kind == WRITE_TRANSPOSED;
}

typedef struct {
  const Node *inlined[LARGEST_CONE + MAX_OPERANDS], *loaded[LARGEST_CONE * MAX_OPERANDS];
  int inlined_count, loaded_count;
} Cone;

// Stops early at LARGEST_CONE.
static void walk_cone(const Cutter *cutter, const Node *root, Cone *cone) {
  int walk = ++*cutter->walks;
  cone->inlined[0] = root;
  cone->inlined_count = 1;
  cone->loaded_count = 0;
  for (int next = 0; next < cone->inlined_count && cone->inlined_count < LARGEST_CONE; next++)
    for (int i = 0; i < cone->inlined[next]->operand_count; i++) {
      const Node *operand = cone->inlined[next]->operands[i];
      if (cutter->visited_in[operand->id] == walk || node_is_literal(operand))
        continue;
      cutter->visited_in[operand->id] = walk;
      if (cutter->schedule->boundaries.cut[operand->id])
        cone->loaded[cone->loaded_count++] = operand;
      else
        cone->inlined[cone->inlined_count++] = operand;
    }
}

static bool cone_is_too_large(const Cutter *cutter, const Node *root) {
  Cone cone;
  walk_cone(cutter, root, &cone);
  int large_inputs = 0;
  for (int i = 0; i < cone.loaded_count; i++)
    large_inputs += dim_equal(node_elements(cone.loaded[i]), node_elements(root));
  return cone.inlined_count >= LARGEST_CONE || cone.loaded_count >= MOST_INPUTS || large_inputs >= MOST_LARGE_INPUTS;
}

// Whether the kernel that writes this state can also compute it. It must read no other state, and of its own only the
// element that it writes; a shift within one block is safe too, behind a barrier.
static bool can_update_in_place(const Cutter *cutter, const Port *output) {
  Cone cone;
  walk_cone(cutter, output->node, &cone);
  bool reads_own = false, shifts = false, vectors_only = node_elements(output->node).factor <= LARGEST_SINGLE_BLOCK;
  for (int i = 0; i < cone.loaded_count; i++) {
    const Node *source = schedule_home(cutter->schedule, cone.loaded[i]);
    if (source != output->overwrites && node_has_role(cutter->schedule->graph, source, ROLE_STATE))
      return false;
    reads_own |= source == output->overwrites;
  }
  for (int i = 0; reads_own && i < cone.inlined_count; i++) {
    const Node *node = cone.inlined[i];
    bool moves = node_class(node) == CLASS_FOLD || node_class(node) == CLASS_BLOCKWISE ||
                 (node_class(node) == CLASS_VIEW && !node_is_reshape(node));
    if (moves && node->op != OP_SHIFT_IN)
      return false;
    shifts |= moves;
    vectors_only &= node->shape.rank <= 1;
  }
  return cone.inlined_count < LARGEST_CONE && (!shifts || vectors_only);
}

static void assign_phases(const Cutter *cutter) {
  const Graph *graph = cutter->schedule->graph;
  EACH (item, cutter->live) {
    const Node *node = *item;
    bool backward = node->op == OP_SAVED || node_has_role(graph, node, ROLE_OUTPUT_GRADIENT) ||
                    node_has_role(graph, node, ROLE_ACCUMULATOR);
    for (int i = 0; i < node->operand_count; i++)
      backward |= cutter->phases[node->operands[i]->id] == PHASE_BACKWARD;
    cutter->phases[node->id] = backward ? PHASE_BACKWARD : PHASE_FORWARD;
  }
  EACH (output, graph->outputs)
    if (output->role == ROLE_STATE) {
      cutter->phases[output->node->id] = PHASE_UPDATE;
      cutter->schedule->boundaries.cut[output->node->id] = false;
    }
  // One state's copy may be a copy of another's; both then read the value below.
  EACH (output, graph->outputs)
    if (output->role == ROLE_STATE && !can_update_in_place(cutter, output)) {
      const Node *value = output->node;
      while (cutter->phases[value->id] == PHASE_UPDATE)
        value = value->operands[0];
      cutter->schedule->boundaries.cut[value->id] = true;
    }
}

// The one operand as large as `node`, if `node` is a step of quantising it: a widening, a scaling, a clamp or an abs.
static Node *quantised_operand(const Node *node) {
  bool widens = node->op == OP_CAST && dtype_holds(node->dtype, node->operands[0]->dtype);
  if (!widens && node->op != OP_ABS && node->op != OP_MUL && node->op != OP_DIV && node->op != OP_MINIMUM &&
      node->op != OP_MAXIMUM)
    return NULL;
  Node *found = NULL;
  for (int i = 0; i < node->operand_count; i++)
    if (dim_equal(node_elements(node->operands[i]), node_elements(node)) && !node->operands[i]->blockwise) {
      if (found)
        return NULL;
      found = node->operands[i];
    }
  return found;
}

static void wall_off(Boundaries *boundaries, const Node *node) {
  if (node_class(node) != CLASS_LEAF && node->op != OP_SAVED && !node->blockwise && !dim_is(node_elements(node), 1))
    boundaries->cut[node->id] = boundaries->walled[node->id] = true;
}

// With a fusion off, the value on its border goes through memory.
static void wall_off_unfused(const Cutter *cutter, const Node *node) {
  Boundaries *boundaries = &cutter->schedule->boundaries;
  Fusions fusions = cutter->schedule->fusions;
  if (!(fusions & FUSE_TRANSPOSE) && node->op == OP_TRANSPOSE && boundaries->cut[node->id])
    wall_off(boundaries, node->operands[0]);
  bool quantises = node_is_fp8_cast(node) || (node->amax && !node->operands[0]->amax) || node->op == OP_BLOCK_AMAX;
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
                domain_pieces(pieces, production.domain.columns) &&
                (production.kind != WRITE_BLOCK_SCALES || domain_follows_blocks(pieces, production.domain.columns, 0));
  return splits ? pieces : production.domain;
}

static Step *make_step(const Cutter *cutter, Node *node) {
  Schedule *schedule = cutter->schedule;
  Arena *arena = schedule->graph->arena;
  Step *step = NEW(arena, Step);
  PUSH(arena, step->members, node);
  step->phase = cutter->phases[node->id];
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
  bool *needed = NEW_ARRAY(cutter->arena, bool, schedule->graph->nodes.count);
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

static void list_steps(const Cutter *cutter, Phase phase) {
  Schedule *schedule = cutter->schedule;
  EACH (node, cutter->live) {
    Step *step = schedule->owner[(*node)->id];
    if (!step || step->phase != phase)
      continue;
    step->position = schedule->steps.count;
    PUSH(schedule->graph->arena, schedule->steps, step);
    EACH (read, step->reads) {
      const Step *source = schedule->owner[(*read)->id];
      if (source && source->phase == phase)
        step->depth = MAX(step->depth, source->depth + 1);
    }
  }
}

void cuts_make_steps(Schedule *schedule) {
  Graph *graph = schedule->graph;
  Boundaries *boundaries = &schedule->boundaries;
  Arena scratch = arena_scratch(graph->arena);
  int count = graph->nodes.count;
  Cutter cutter = {.schedule = schedule,
                   .arena = &scratch,
                   .live = graph_live_nodes(graph, &scratch),
                   .visited_in = NEW_ARRAY(&scratch, int, count),
                   .walks = NEW(&scratch, int),
                   .phases = NEW_ARRAY(&scratch, Phase, count),
                   .piece_width = NEW_ARRAY(&scratch, int64_t, count)};
  EACH (node, cutter.live) {
    boundaries->cut[(*node)->id] = is_always_stored(schedule, *node) || cone_is_too_large(&cutter, *node);
    wall_off_unfused(&cutter, *node);
  }
  assign_phases(&cutter);
  EACH (node, cutter.live)
    cutter.piece_width[(*node)->id] = piece_width(&cutter, *node);
  // The indexed path cuts values that steps built before it have inlined, so those are built again.
  boundaries->may_cut = true;
  do {
    boundaries->has_cut = false;
    make_needed_steps(&cutter);
  } while (boundaries->has_cut);
  boundaries->may_cut = false;
  if (schedule->fusions & HOIST_CONSTANTS)
    hoist_constant_steps(schedule, cutter.live);
  for (Phase phase = PHASE_PREPARE; phase <= PHASE_UPDATE; phase++)
    list_steps(&cutter, phase);
  arena_release(&scratch);
}
