#include "frontend/files/stack.h"

#include <inttypes.h>
#include <string.h>

#include "frontend/files/expert_names.h"
#include "ir/graph/graph.h"

typedef struct {
  Context *context;
  Checkpoints checkpoints;
  const char *name, *module;
  int expert_count;
  Table stored_rests; // What any expert has, such as "w1.weight".
} Search;

// Any tensor of an expert counts, so that one which lacks just the wanted tensor is noticed, even the last.
static void survey_experts(Search *search) {
  Arena *arena = search->context->arena;
  EACH (checkpoint, search->checkpoints) {
    Names names = checkpoint_names(arena, checkpoint);
    ExpertName parsed;
    EACH (name, names)
      if (!strncmp(*name, search->module, strlen(search->module)) && expert_name_parse(arena, *name, &parsed) &&
          parsed.expert != NO_EXPERT && text_equal(parsed.module, search->module)) {
        search->expert_count = MAX(search->expert_count, parsed.expert + 1);
        table_put(&search->stored_rests, arena, parsed.rest, *name);
      }
  }
}

// The tensors that each expert adds to the stack, in order.
static Names rests_to_join(const Search *search, const char *rest) {
  Arena *arena = search->context->arena;
  Names rests = {0};
  if (table_find(&search->stored_rests, rest)) {
    PUSH(arena, rests, rest);
    return rests;
  }
  const StackKind *kind = stack_kind_of(rest);
  for (Spelling spelling = 0; kind && spelling < SPELLING_COUNT; spelling++) {
    rests.count = 0;
    for (int i = 0; i < kind->projection_count; i++)
      PUSH(arena, rests, arena_format(arena, "%s.weight%s", kind->projections[spelling][i], rest + strlen(kind->name)));
    EACH (candidate, rests)
      if (table_find(&search->stored_rests, *candidate))
        return rests;
  }
  return (Names){0};
}

static bool are_alike(const StoredTensor *a, const StoredTensor *b) {
  return text_equal(a->dtype, b->dtype) && a->rank == b->rank && a->bytes == b->bytes &&
         !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

static bool add_piece(const Search *search, int expert, const char *rest, Stack *stack) {
  Context *context = search->context;
  const char *name = expert_name_text(context->arena, (ExpertName){search->module, expert, rest});
  const StoredTensor *tensor;
  if (!checkpoints_find(context, search->checkpoints, name, &tensor))
    return false;
  if (!tensor)
    return fail(context, "cannot stack %d experts as '%s': '%s' is missing", search->expert_count, search->name, name);
  PUSH(context->arena, stack->pieces, (StackPiece){tensor, 1});
  const StoredTensor *first = stack->pieces.items[0].tensor;
  return are_alike(first, tensor) ||
         fail(context, "cannot stack the experts as '%s': '%s' is %s, but '%s' is %s", search->name, first->name,
              stored_tensor_text(context->arena, first), name, stored_tensor_text(context->arena, tensor));
}

// Gives 0 unless `tensor` holds the scales of a matrix.
static bool count_scaled_rows(const Search *search, const StoredTensor *tensor, int64_t *rows) {
  const char *suffix = strstr(strrchr(tensor->name, '.'), "_scale");
  const StoredTensor *weight = NULL;
  bool ok = !suffix || checkpoints_find(
                           search->context, search->checkpoints,
                           arena_copy(search->context->arena, tensor->name, (size_t)(suffix - tensor->name)), &weight);
  *rows = weight && weight->rank == 2 ? weight->shape[0] : 0;
  return ok;
}

static bool describe_whole(const Search *search, int joined, int rank, Stack *stack) {
  Context *context = search->context;
  const StoredTensor *first = stack->pieces.items[0].tensor;
  StoredTensor piece = *first;
  int64_t rows;
  if (!count_scaled_rows(search, first, &rows))
    return false;
  int64_t column[] = {rows, 1};
  if (rows && rank == 3 && (first->rank == 0 || (first->rank == 1 && first->shape[0] == 1))) {
    piece = (StoredTensor){.rank = 2, .shape = column};
    EACH (each, stack->pieces)
      each->copies = rows;
  } else if (rows && joined > 1 && first->rank == 2 && first->shape[0] != rows && rows % BLOCK_SIZE) {
    return fail(context,
                "cannot join gate and up as '%s': each has %" PRId64 " rows, so a block of %d would span both; "
                "declare them as two inputs",
                search->name, rows, BLOCK_SIZE);
  }
  int64_t *shape = NEW_ARRAY(context->arena, int64_t, piece.rank + 2);
  shape[0] = search->expert_count;
  memcpy(shape + 1, piece.shape, (size_t)piece.rank * sizeof *shape);
  shape[1] = joined * (piece.rank ? shape[1] : 1);
  stack->whole =
      (StoredTensor){.name = search->name,
                     .dtype = first->dtype,
                     .rank = 1 + MAX(piece.rank, joined > 1),
                     .shape = shape,
                     .path = arena_format(context->arena, "%s, stacked from '%s' to '%s'", first->path, first->name,
                                          stack->pieces.items[stack->pieces.count - 1].tensor->name)};
  return true;
}

bool stack_find(Context *context, Checkpoints checkpoints, const char *name, int rank, Stack *stack) {
  *stack = (Stack){0};
  ExpertName wanted;
  if (!expert_name_parse(context->arena, name, &wanted) || wanted.expert != NO_EXPERT)
    return true;
  Search search = {.context = context, .checkpoints = checkpoints, .name = name, .module = wanted.module};
  survey_experts(&search);
  Names rests = rests_to_join(&search, wanted.rest);
  for (int expert = 0; rests.count && expert < search.expert_count; expert++)
    EACH (rest, rests)
      if (!add_piece(&search, expert, *rest, stack))
        return false;
  return !stack->pieces.count || describe_whole(&search, rests.count, rank, stack);
}

bool stack_read(Context *context, const Stack *stack, void *data) {
  char *next = data;
  EACH (piece, stack->pieces) {
    int64_t bytes = piece->tensor->bytes;
    if (!safetensors_read(context, piece->tensor, next))
      return false;
    for (int64_t copy = 1; copy < piece->copies; copy++)
      memcpy(next + copy * bytes, next, (size_t)bytes);
    next += piece->copies * bytes;
  }
  return true;
}
