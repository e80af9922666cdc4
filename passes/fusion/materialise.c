#include "passes/fusion/materialise.h"

#include "passes/fusion/hoist.h"
#include "passes/fusion/updates.h"
#include "passes/kernel/build.h"

// A narrower piece would use only a sector or so of each row at a time. Each chunk then picks its own side of a concat.
enum { NARROWEST_PIECE = 32 };

typedef struct {
  Schedule *schedule;
  Arena *arena;
  NodeList live;
  TreeWalker walker;
  // The rest is indexed by node id.
  const int *uses;
  bool *is_added_to;
  Phase *phases;
  const NodeList *updated_with;
  int64_t *piece_width; // The widest piece that straddles no concat in the tree.
} Materialiser;

static bool is_always_stored(const Schedule *schedule, Node *node) {
  OpClass class = node_class(node);
  if (class == CLASS_FOLD)
    return !fold_is_tiny(&schedule->boundaries.storage, node);
  if (class == CLASS_EXPERTS)
    return node_is_order(node) || node_restacks(node);
  return node->op == OP_INPUT || node->op == OP_SAVED || node->op == OP_BLOCK_SCALES || class == CLASS_MATRIX ||
         production_of(&schedule->boundaries.storage, node).kind == WRITE_TRANSPOSED;
}

static bool is_sum(const Node *node) { return node->op == OP_ADD || node->op == OP_SUB; }

// A residual stream, or its gradient: a sum with a GEMM's result that is both used and added to. Each layer stores its
// own. Otherwise a kernel would add up all earlier layers', until its tree was cut at some arbitrary place.
static bool is_stream(const Materialiser *materialiser, const Node *node) {
  if (!is_sum(node) || !materialiser->is_added_to[node->id] || materialiser->uses[node->id] < 2)
    return false;
  Tree tree;
  tree_walk(&materialiser->walker, node, &tree);
  bool has_product = false;
  for (int i = 0; i < tree.loaded_count; i++)
    has_product |= node_class(tree.loaded[i]) == CLASS_MATRIX;
  return has_product && tree_large_inputs(&tree) > 1;
}

static void assign_phases(const Materialiser *materialiser) {
  const Graph *graph = materialiser->schedule->graph;
  EACH (item, materialiser->live) {
    const Node *node = *item;
    bool backward = node->op == OP_SAVED || node_has_role(graph, node, ROLE_OUTPUT_GRADIENT) ||
                    node_has_role(graph, node, ROLE_ACCUMULATOR);
    for (int i = 0; i < node->operand_count; i++)
      backward |= materialiser->phases[node->operands[i]->id] == PHASE_BACKWARD;
    materialiser->phases[node->id] = backward ? PHASE_BACKWARD : PHASE_FORWARD;
  }
  EACH (output, graph->outputs)
    if (output->role == ROLE_STATE || materialiser->updated_with[output->node->id].count)
      materialiser->phases[output->node->id] = PHASE_UPDATE;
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

static void pass_through_memory(Boundaries *boundaries, const Node *node) {
  if (node_class(node) != CLASS_LEAF && node->op != OP_SAVED && !node->blockwise && !dim_is(node_elements(node), 1))
    boundaries->materialised[node->id] = boundaries->reloaded[node->id] = true;
}

// With a fusion off, the value on its border goes through memory.
static void separate_unfused(const Materialiser *materialiser, const Node *node) {
  Boundaries *boundaries = &materialiser->schedule->boundaries;
  Fusions fusions = materialiser->schedule->fusions;
  if (!(fusions & FUSE_TRANSPOSE) && node->op == OP_TRANSPOSE && boundaries->materialised[node->id])
    pass_through_memory(boundaries, node->operands[0]);
  bool quantises = node_is_fp8_cast(node) || (node->amax && !node->operands[0]->amax) || node->op == OP_BLOCK_AMAX;
  if (!(fusions & FUSE_PRODUCERS) && quantises) {
    const Node *produced = node->operands[0];
    while (quantised_operand(produced))
      produced = quantised_operand(produced);
    pass_through_memory(boundaries, produced);
  }
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static int64_t piece_width(const Materialiser *materialiser, const Node *node) {
  Dim columns = shape_columns(&node->shape);
  bool joins = node->op == OP_CONCAT && node->attributes.axis == node->shape.rank - 1;
  int64_t width = columns.factor;
  for (int i = 0; i < node->operand_count && node_class(node) != CLASS_FOLD; i++) {
    const Node *operand = node->operands[i];
    Dim operand_columns = shape_columns(&operand->shape);
    bool inlined = !materialiser->schedule->boundaries.materialised[operand->id];
    if (joins || dim_equal(operand_columns, columns))
      width = common_divisor(width, inlined ? materialiser->piece_width[operand->id] : operand_columns.factor);
  }
  return width;
}

static Domain domain_for(const Materialiser *materialiser, Node *node) {
  Production production = production_of(&materialiser->schedule->boundaries.storage, node);
  const Node *source = production.source;
  Domain pieces = {production.domain.rows, dim_fixed(materialiser->piece_width[source->id])};
  bool inlined = source == node || !materialiser->schedule->boundaries.materialised[source->id];
  bool splits = inlined && pieces.columns.factor >= NARROWEST_PIECE &&
                dim_equal(production.domain.columns, shape_columns(&source->shape)) &&
                domain_pieces(pieces, production.domain.columns) &&
                (production.kind != WRITE_BLOCK_SCALES || domain_follows_blocks(pieces, production.domain.columns, 0));
  return splits ? pieces : production.domain;
}

static Step *make_step(const Materialiser *materialiser, Node *node) {
  Schedule *schedule = materialiser->schedule;
  Arena *arena = schedule->graph->arena;
  Step *step = NEW(arena, Step);
  PUSH(arena, step->roots, node);
  EACH (partner, materialiser->updated_with[node->id])
    if (*partner != node)
      PUSH(arena, step->roots, *partner);
  step->phase = materialiser->phases[node->id];
  step->is_gemm = node_class(node) == CLASS_MATRIX;
  if (!step->is_gemm) {
    step_set_body(step,
                  body_build(&schedule->boundaries, arena, step->roots, (NodeList){0}, domain_for(materialiser, node)));
    return step;
  }
  step->gemm = gemm_describe(node);
  for (GemmRole role = 0; role < GEMM_OPERAND_COUNT; role++)
    if (step->gemm.operands[role].node)
      PUSH(arena, step->reads, schedule_holder(schedule, step->gemm.operands[role].node));
  return step;
}

// Users come first, since they decide what is needed. An empty value needs no step.
static void make_needed_steps(const Materialiser *materialiser) {
  Schedule *schedule = materialiser->schedule;
  bool *needed = NEW_ARRAY(materialiser->arena, bool, schedule->graph->nodes.count);
  EACH (output, schedule->graph->outputs)
    needed[schedule_holder(schedule, output->node)->id] = true;
  for (int i = materialiser->live.count - 1; i >= 0; i--) {
    Node *node = materialiser->live.items[i];
    bool wanted = needed[node->id] && node->op != OP_INPUT && !dim_is(node_elements(node), 0);
    NodeList partners = materialiser->updated_with[node->id];
    Node *leader = partners.count ? partners.items[partners.count - 1] : node;
    Step *step = schedule->producer[node->id] = leader != node ? schedule->producer[leader->id]
                                                : wanted       ? make_step(materialiser, node)
                                                               : NULL;
    if (step)
      EACH (read, step->reads)
        needed[(*read)->id] = true;
  }
}

static void list_steps(const Materialiser *materialiser, Phase phase) {
  Schedule *schedule = materialiser->schedule;
  EACH (node, materialiser->live) {
    Step *step = schedule->producer[(*node)->id];
    if (!step || step->phase != phase || step->roots.items[0] != *node)
      continue;
    step->position = schedule->steps.count;
    PUSH(schedule->graph->arena, schedule->steps, step);
    EACH (read, step->reads) {
      const Step *source = schedule->producer[(*read)->id];
      if (source && source->phase == phase)
        step->depth = MAX(step->depth, source->depth + 1);
    }
  }
}

void materialise_values(Schedule *schedule) {
  Graph *graph = schedule->graph;
  Boundaries *boundaries = &schedule->boundaries;
  Arena scratch = arena_scratch(graph->arena);
  int count = graph->nodes.count;
  Materialiser materialiser = {.schedule = schedule,
                               .arena = &scratch,
                               .live = graph_live_nodes(graph, &scratch),
                               .walker = tree_walker_new(&scratch, graph, boundaries->materialised),
                               .is_added_to = NEW_ARRAY(&scratch, bool, count),
                               .phases = NEW_ARRAY(&scratch, Phase, count),
                               .piece_width = NEW_ARRAY(&scratch, int64_t, count)};
  materialiser.uses = graph_count_uses(graph, materialiser.live, &scratch);
  EACH (node, materialiser.live)
    for (int i = 0; is_sum(*node) && i < (*node)->operand_count; i++)
      materialiser.is_added_to[(*node)->operands[i]->id] = true;
  EACH (node, materialiser.live) {
    boundaries->materialised[(*node)->id] = is_always_stored(schedule, *node) ||
                                            tree_is_too_large(&materialiser.walker, *node) ||
                                            is_stream(&materialiser, *node);
    separate_unfused(&materialiser, *node);
    if (node_restacks(*node) || (*node)->op == OP_SCATTER_ROWS) // No kernel works both for each expert and for all.
      boundaries->materialised[schedule_holder(schedule, (*node)->operands[(*node)->operand_count - 1])->id] = true;
  }
  materialiser.updated_with = updates_group(schedule, &materialiser.walker, materialiser.uses, &scratch);
  assign_phases(&materialiser);

  EACH (node, materialiser.live)
    materialiser.piece_width[(*node)->id] = piece_width(&materialiser, *node);
  // The indexed path materialises values that steps built before it have inlined, so those are built again.
  boundaries->may_materialise = true;
  do {
    boundaries->did_materialise = false;
    make_needed_steps(&materialiser);
  } while (boundaries->did_materialise);
  boundaries->may_materialise = false;
  if (schedule->fusions & HOIST_CONSTANTS)
    hoist_constant_steps(schedule, materialiser.live);
  for (Phase phase = PHASE_PREPARE; phase <= PHASE_UPDATE; phase++)
    list_steps(&materialiser, phase);
  updates_order(schedule);
  arena_release(&scratch);
}
