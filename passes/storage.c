#include "passes/storage.h"

#include "ir/typecheck.h"

static bool keeps_rows(const Node *reshape) {
  return dim_equal(shape_columns(&reshape->shape), shape_columns(&reshape->operands[0]->shape));
}

static Node *same_rows(Node *node) {
  while (node_is_reshape(node) && keeps_rows(node))
    node = node->operands[0];
  return node;
}

static bool is_padded(const Storage *storage, const Node *node) {
  return storage->pad_columns[node->id] || storage->pad_rows[node->id];
}

static void mark_padding(Storage *storage, const Gemm *gemm) {
  storage->pad_columns[gemm->result->id] |= gemm->pad_result;
  for (const GemmOperand *operand = gemm->operands; operand < gemm->operands + GEMM_OPERAND_COUNT; operand++)
    if (operand->node) {
      storage->pad_columns[same_rows(operand->node)->id] |= operand->pad_columns;
      storage->pad_rows[same_rows(operand->node)->id] |= operand->pad_rows;
    }
}

Storage storage_analyse(const Graph *graph, Arena *arena) {
  int count = graph->node_count;
  Storage storage = {NEW_ARRAY(arena, Node *, count), NEW_ARRAY(arena, bool, count), NEW_ARRAY(arena, bool, count)};
  NodeList live = graph_live_nodes(graph, arena);
  EACH (node, live)
    if (node_class(*node) == CLASS_MATRIX) {
      Gemm gemm = gemm_describe(*node);
      mark_padding(&storage, &gemm);
    }
  EACH (item, live) {
    Node *node = *item, *shared = node_is_reshape(node) ? storage.home[node->operands[0]->id] : NULL;
    bool shares = shared && (keeps_rows(node) || (!is_padded(&storage, node) && !is_padded(&storage, shared)));
    storage.home[node->id] = shares ? shared : node;
  }
  return storage;
}

static Node *copy_of(Graph *graph, Node *node) {
  return build_unary(&(Site){.graph = graph, .where = node->where}, OP_COPY, node);
}

// A scale is a dense vector, which a GEMM's result with one column is not.
static bool needs_copy(const GemmOperand *operand, GemmRole role) {
  Node *source = operand->node ? same_rows(operand->node) : NULL;
  if (source && role >= GEMM_SCALE_A && source->op == OP_SCALED_MATMUL)
    return true;
  return source && source->op == OP_INPUT && (operand->pad_columns || operand->pad_rows);
}

static Node *copy_gemm_operands(void *graph, Node *node) {
  if (node->op != OP_SCALED_MATMUL)
    return node;
  Gemm gemm = gemm_describe(node);
  Node *operands[MAX_OPERANDS] = {0};
  for (GemmRole role = 0; (int)role < node->operand_count; role++) {
    operands[role] = node->operands[role];
    if (needs_copy(&gemm.operands[role], role) && !(operands[role] = copy_of(graph, operands[role])))
      return NULL;
  }
  return graph_with_operands(graph, node, operands);
}

bool storage_place_copies(Graph *graph) {
  if (!graph_rewrite(graph, copy_gemm_operands, graph))
    return false;
  Arena scratch = arena_scratch(graph->arena);
  Storage storage = storage_analyse(graph, &scratch);
  int analysed = graph->node_count;
  Table claimed = {0};
  EACH (output, graph->outputs)
    while (output->node) {
      int id = output->node->id;
      Node *home = id < analysed && storage.home[id] ? storage.home[id] : output->node;
      bool taken = home->op == OP_INPUT || (home->id < analysed && is_padded(&storage, home)) ||
                   table_find_bytes(&claimed, &home->id, sizeof home->id);
      if (!taken) {
        table_put_bytes(&claimed, &scratch, &home->id, sizeof home->id, home);
        break;
      }
      output->node = copy_of(graph, output->node);
    }
  arena_release(&scratch);
  return !graph->context->error;
}
