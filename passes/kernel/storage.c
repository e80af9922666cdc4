#include "passes/kernel/storage.h"

#include <string.h>

#include "ir/typecheck/typecheck.h"

static Node *same_rows(Node *node) {
  while (node->op == OP_SAVED || node->op == OP_UNSTACK || (node_is_reshape(node) && node_keeps_rows(node)))
    node = node->operands[0];
  return node;
}

static bool is_padded(const Storage *storage, const Node *node) {
  return storage->pad_columns[node->id] || storage->pad_rows[node->id];
}

static void mark_padding(Storage *storage, const Gemm *gemm) {
  storage->pad_columns[gemm->result->id] |= gemm->pad_result;
  storage->pad_rows[gemm->result->id] |= gemm->pad_result_rows;
  for (const GemmOperand *operand = gemm->operands; operand < gemm->operands + GEMM_OPERAND_COUNT; operand++)
    if (operand->node) {
      storage->pad_columns[same_rows(operand->node)->id] |= operand->pad_columns;
      storage->pad_rows[same_rows(operand->node)->id] |= operand->pad_rows;
    }
}

Storage storage_analyse(const Graph *graph, Arena *arena) {
  int count = graph->nodes.count;
  Storage storage = {NEW_ARRAY(arena, Node *, count), NEW_ARRAY(arena, bool, count), NEW_ARRAY(arena, bool, count),
                     NEW_ARRAY(arena, bool, count), NEW_ARRAY(arena, Node *, graph->routings.count)};
  NodeList live = graph_live_nodes(graph, arena);
  EACH (node, live)
    if (node_class(*node) == CLASS_MATRIX) {
      Gemm gemm = gemm_describe(*node);
      mark_padding(&storage, &gemm);
    }
  EACH (item, live) {
    Node *node = *item, *shared = node_is_reshape(node) || node_restacks(node) || node->op == OP_SAVED
                                      ? storage.holder[node->operands[0]->id]
                                      : NULL;
    bool keeps_padding = shared && node_keeps_rows(node) && !(node->op == OP_STACK && is_padded(&storage, node));
    bool shares = shared && (keeps_padding || (!is_padded(&storage, node) && !is_padded(&storage, shared)));
    storage.holder[node->id] = shares ? shared : node;
    storage.saved[storage.holder[node->id]->id] |= node->op == OP_SAVED;
    if (node_is_order(node))
      storage.routes[node_routing(node)->index] = storage.holder[node->id];
  }
  return storage;
}

static Node *copy_of(Graph *graph, Node *node) {
  return build_unary(&(Site){.graph = graph, .where = node->where}, OP_COPY, node);
}

// A scale is a dense vector, which a GEMM's result with one column is not. Callers and folds write no padding.
static bool needs_copy(const GemmOperand *operand, GemmRole role) {
  Node *source = operand->node ? same_rows(operand->node) : NULL;
  if (source && role >= GEMM_SCALE_A && source->op == OP_SCALED_MATMUL)
    return true;
  return source && (source->op == OP_INPUT || node_class(source) == CLASS_FOLD) &&
         (operand->pad_columns || operand->pad_rows);
}

static Node *turned(Graph *graph, Node *node) {
  return build_unary(&(Site){.graph = graph, .where = node->where}, OP_TRANSPOSE, node);
}

// A generated GEMM takes b as [N, K]. Under a transpose, a wide GEMM's operand is that.
static Node *copy_gemm_operands(void *graph, Node *node) {
  if (node_class(node) != CLASS_MATRIX || (node->op == OP_MATMUL && !node->experts))
    return node;
  Gemm gemm = gemm_describe(node);
  Node *operands[MAX_OPERANDS];
  memcpy(operands, node->operands, sizeof operands);
  if (gemm.operands[GEMM_B].transposed)
    gemm.operands[GEMM_B].node = turned(graph, operands[GEMM_B]);
  for (GemmRole role = 0; role <= GEMM_SCALE_B; role++) {
    const GemmOperand *operand = &gemm.operands[role];
    Node *placed = needs_copy(operand, role) ? copy_of(graph, operand->node) : operand->node;
    if (placed)
      operands[role] = node->op == OP_MATMUL && role == GEMM_B ? turned(graph, placed) : placed;
  }
  return ((Graph *)graph)->context->error ? NULL : graph_with_operands(graph, node, operands);
}

// New state is written last of all, by a copy that nothing else uses. Its operand may have to be stored before that, so
// it cannot be an input.
static bool can_be_written_to(const Storage *storage, int analysed, const Port *output) {
  const Node *node = output->node;
  const Node *holder = node->id < analysed ? storage->holder[node->id] : NULL;
  if (output->role != ROLE_STATE)
    return !holder || !(holder->op == OP_INPUT || is_padded(storage, holder) || storage->saved[holder->id]);
  const Node *value = holder ? NULL : node->operands[0];
  return value && !(value->id < analysed && storage->holder[value->id] && storage->holder[value->id]->op == OP_INPUT);
}

// Whether the output can have its node's buffer to itself.
static bool claim(const Storage *storage, int analysed, Table *claimed, Arena *arena, const Port *output) {
  int id = output->node->id;
  const Node *holder = id < analysed && storage->holder[id] ? storage->holder[id] : output->node;
  if (!can_be_written_to(storage, analysed, output) || table_find_bytes(claimed, &holder->id, sizeof holder->id))
    return false;
  table_put_bytes(claimed, arena, &holder->id, sizeof holder->id, holder);
  return true;
}

bool storage_place_copies(Graph *graph) {
  if (!graph_rewrite(graph, copy_gemm_operands, graph))
    return false;
  Arena scratch = arena_scratch(graph->arena);
  Storage storage = storage_analyse(graph, &scratch);
  int analysed = graph->nodes.count;
  Table claimed = {0};
  Node **last_copy = NEW_ARRAY(&scratch, Node *, analysed); // Equal copies are one node, so each copies the one before.
  // State goes last, and never shares a copy: other outputs are written earlier than it is.
  for (int state = 0; state < 2; state++)
    EACH (output, graph->outputs) {
      if ((output->role == ROLE_STATE) != state)
        continue;
      Node **last = &last_copy[output->node->id];
      output->node = *last ? *last : output->node;
      while (output->node && !claim(&storage, analysed, &claimed, &scratch, output))
        *last = output->node = copy_of(graph, output->node);
    }
  arena_release(&scratch);
  return !graph->context->error;
}
