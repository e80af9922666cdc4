// Sums run in double and round once.
#include "ir/interpreter/interpret.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "ir/interpreter/experts.h"
#include "ir/typecheck/verify.h"

// What sizes depend on, for one expert.
typedef struct {
  const int64_t *open_sizes;
  int64_t **routed_rows; // By routing, and then by expert.
  int expert;
} Sizes;

static int64_t size_of(Dim dim, const Sizes *sizes) {
  Dim rows = dim_fixed(dim.routing ? sizes->routed_rows[dim.routing->index][sizes->expert] : 1);
  return dim_multiply(dim_fixed(dim_evaluate(dim, sizes->open_sizes)), rows).factor;
}

static Array array_of(const Node *node, const Sizes *sizes) {
  Array array = {.rank = node->shape.rank, .count = 1};
  for (int axis = array.rank - 1; axis >= 0; axis--) {
    array.sizes[axis] = size_of(node->shape.dims[axis], sizes);
    array.strides[axis] = array.count;
    array.count = dim_multiply(dim_fixed(array.count), dim_fixed(array.sizes[axis])).factor;
  }
  return array;
}

static void coordinates_of(const Array *array, int64_t index, int64_t *coordinates) {
  for (int axis = 0; axis < array->rank; axis++)
    coordinates[axis] = index / array->strides[axis] % array->sizes[axis];
}

// `coordinates` belong to a result of `rank` axes, to which the array broadcasts.
static float element_at(const Array *array, const int64_t *coordinates, int rank) {
  assert(array->values);
  int64_t index = 0;
  for (int axis = 0; axis < array->rank; axis++)
    if (array->sizes[axis] > 1)
      index += coordinates[axis + rank - array->rank] * array->strides[axis];
  return array->values[index];
}

static float broadcast_element(const Array *array, const Array *result, int64_t index) {
  assert(array->values);
  if (array->count == result->count || array->count == 1)
    return array->values[array->count == 1 ? 0 : index];
  int64_t coordinates[MAX_RANK] = {0};
  coordinates_of(result, index, coordinates);
  return element_at(array, coordinates, result->rank);
}

static const Array *part_of(const Arrays *arrays, int expert) { return &arrays->part[arrays->parts > 1 ? expert : 0]; }

float evaluation_operand(const Evaluation *evaluation, int operand, int64_t index) {
  int expert = 0;
  for (; index >= evaluation->result->part[expert].count; expert++)
    index -= evaluation->result->part[expert].count;
  return broadcast_element(part_of(evaluation->operands[operand], expert), &evaluation->result->part[expert], index);
}

static float map_element(const Node *node, const Array *operands, const Array *result, int64_t index) {
  float in[3] = {0};
  for (int i = 0; i < node->operand_count; i++)
    in[i] = broadcast_element(&operands[i], result, index);
  return node_class(node) == CLASS_MAP ? op_evaluate(node->op, in[0], in[1], in[2]) : in[0];
}

static float view_element(const Node *node, const Array *operands, const Array *result, int64_t start, int64_t index) {
  assert(operands[0].values);
  if (node->op == OP_RESHAPE)
    return operands[0].values[index];
  if (node->op == OP_SHIFT_IN)
    return index ? operands[0].values[index - 1] : broadcast_element(&operands[1], result, 0);
  int64_t at[MAX_RANK] = {0};
  int rank = result->rank, axis = node->attributes.axis;
  coordinates_of(result, index, at);
  if (node->op == OP_TRANSPOSE && rank >= 2) {
    int64_t column = at[rank - 1];
    at[rank - 1] = at[rank - 2];
    at[rank - 2] = column;
  }
  at[axis] += start;
  bool second = node->op == OP_CONCAT && at[axis] >= operands[0].sizes[axis];
  at[axis] -= second ? operands[0].sizes[axis] : 0;
  return element_at(&operands[second], at, rank);
}

static float fold_element(const Node *node, const Array *x, int64_t index) {
  assert(x->values);
  Array reduced = {.count = 1};
  int64_t first = 0, steps[MAX_RANK] = {0};
  for (int axis = x->rank - 1; axis >= 0; axis--) {
    if (node->attributes.axes >> axis & 1) {
      steps[reduced.rank] = x->strides[axis];
      reduced.strides[reduced.rank] = reduced.count;
      reduced.count *= reduced.sizes[reduced.rank++] = x->sizes[axis];
    } else {
      first += index % x->sizes[axis] * x->strides[axis];
      index /= x->sizes[axis];
    }
  }
  double total = node_fold_identity(node);
  for (int64_t i = 0; i < reduced.count; i++) {
    int64_t at[MAX_RANK] = {0}, offset = first;
    coordinates_of(&reduced, i, at);
    for (int axis = 0; axis < reduced.rank; axis++)
      offset += at[axis] * steps[axis];
    float value = x->values[offset];
    total = node->op == OP_SUM ? total + value : op_evaluate(ops[node->op].combine, (float)total, value, 0);
  }
  return (float)total;
}

// A block's first element is computed before the others, which copy it.
static float block_element(const Node *node, const Array *x, const Array *result, int64_t index) {
  assert(x->values);
  const int *block = node->attributes.block;
  int64_t columns = result->sizes[result->rank - 1], row = index / columns, column = index % columns;
  if (row % block[0] || column % block[1])
    return result->values[index - row % block[0] * columns - column % block[1]];
  if (node->op == OP_REPEAT_BLOCKS)
    return x->values[row / block[0] * x->sizes[x->rank - 1] + column / block[1]];
  float amax = 0;
  for (int64_t r = row; node->op == OP_BLOCK_AMAX && r < MIN(row + block[0], result->count / columns); r++)
    for (int64_t c = column; c < MIN(column + block[1], columns); c++)
      amax = op_evaluate(OP_MAXIMUM, amax, fabsf(x->values[r * columns + c]), 0);
  return node->op == OP_BLOCK_AMAX ? amax : x->values[index];
}

static float product_element(const Node *node, const Array *operands, const Array *result, int64_t index) {
  bool scaled = node->op == OP_SCALED_MATMUL;
  int64_t columns = result->sizes[result->rank - 1], inner = operands[1].sizes[scaled];
  int64_t row = index / columns, column = index % columns;
  const float *a = operands[0].values, *b = operands[1].values;
  assert(a && b && (!scaled || (operands[2].values && operands[3].values)));
  double total = 0;
  bool by_blocks = scaled && node_block_scales(node->operands[2]);
  for (int64_t k = 0; k < inner; k++) {
    int64_t in_a = row * inner + k, in_b = scaled ? column * inner + k : k * columns + column;
    total += (double)a[in_a] * b[in_b] * (by_blocks ? (double)operands[2].values[in_a] * operands[3].values[in_b] : 1);
  }
  if (scaled && !by_blocks && inner)
    total *= (double)operands[2].values[operands[2].rank ? row : 0] * operands[3].values[operands[3].rank ? column : 0];
  for (int i = scaled ? 4 : 2; i < node->operand_count; i++) // The bias and the addend.
    total += broadcast_element(&operands[i], result, index);
  return (float)total;
}

static void store(const Node *node, float value, float *values, int64_t at) {
  bool casts = node->op == OP_CAST;
  if (casts && node->operands[0]->dtype == DTYPE_I32)
    value = (float)index_at(&value, 0);
  if (casts && node->dtype == DTYPE_I32)
    set_index(values, at, (int32_t)dtype_encode(DTYPE_I32, value, true));
  else
    values[at] = node->dtype == DTYPE_I32 ? value : dtype_round(node->dtype, value, node->attributes.saturate);
}

static void compute(const Node *node, const Array *operands, const Array *result, const Sizes *sizes) {
  int64_t start = size_of(node->attributes.start, sizes);
  bool skipped = node_guard(node) && broadcast_element(&operands[1], result, 0) == 0;
  for (int64_t i = 0; i < result->count; i++) {
    float value;
    switch (node_class(node)) {
    case CLASS_LEAF:
      value = node->op == OP_SIZE ? (float)size_of(node->attributes.size, sizes) : node->attributes.literal;
      break;
    case CLASS_FOLD: value = skipped ? node_fold_identity(node) : fold_element(node, operands, i); break;
    case CLASS_VIEW: value = view_element(node, operands, result, start, i); break;
    case CLASS_BLOCKWISE: value = block_element(node, operands, result, i); break;
    case CLASS_MATRIX: value = product_element(node, operands, result, i); break;
    default: value = map_element(node, operands, result, i); break;
    }
    store(node, value, result->values, i);
  }
}

static void compute_each_part(const Node *node, const Arrays *const *operands, const Arrays *result, Sizes sizes) {
  for (; sizes.expert < result->parts; sizes.expert++) {
    Array parts[MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++)
      parts[i] = *part_of(operands[i], sizes.expert);
    compute(node, parts, &result->part[sizes.expert], &sizes);
  }
}

// Its values are NULL if there is not enough memory.
static Arrays allocate(Arena *arena, const Node *node, Sizes sizes) {
  Arrays arrays = {.parts = MAX(node->experts, 1), .part = NEW_ARRAY(arena, Array, MAX(node->experts, 1))};
  for (; sizes.expert < arrays.parts; sizes.expert++) {
    arrays.part[sizes.expert] = array_of(node, &sizes);
    if (__builtin_add_overflow(arrays.count, arrays.part[sizes.expert].count, &arrays.count))
      return arrays;
  }
  float *next = arrays.values = calloc((size_t)MAX(arrays.count, 1), sizeof(float));
  for (Array *part = arrays.part; next && part < arrays.part + arrays.parts; next += part++->count)
    part->values = next;
  return arrays;
}

// An i32 is kept with its own bits, just as an f32 is.
static void unpack_input(const Node *input, const void *tensor, const Arrays *arrays) {
  if (input->dtype != DTYPE_I32)
    dtype_unpack(input->dtype, tensor, arrays->values, arrays->count);
  else if (arrays->count)
    memcpy(arrays->values, tensor, sizeof(int32_t) * (size_t)arrays->count);
}

static void pack_output(const Node *output, const Arrays *arrays, void *tensor) {
  if (output->dtype != DTYPE_I32)
    dtype_pack(output->dtype, arrays->values, tensor, arrays->count);
  else if (arrays->count)
    memcpy(tensor, arrays->values, sizeof(int32_t) * (size_t)arrays->count);
}

bool graph_interpret(const Graph *graph, const int64_t *open_sizes, void *const *tensors, Observer *observe,
                     void *state) {
  Arena scratch = arena_scratch(graph->arena);
  NodeList live = graph_live_nodes(graph, &scratch);
  int *uses_left = graph_count_uses(graph, live, &scratch);
  Arrays *arrays = NEW_ARRAY(&scratch, Arrays, graph->nodes.count);
  Sizes sizes = {open_sizes, .routed_rows = NEW_ARRAY(&scratch, int64_t *, graph->routings.count)};
  bool ok = graph_check_routes(graph, live, &scratch);
  for (int n = 0; ok && n < live.count; n++) {
    const Node *node = live.items[n];
    const Arrays *operands[MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++)
      operands[i] = &arrays[node->operands[i]->id];
    if (node_is_order(node) && node->op != OP_SAVED) {
      const Routing *routing = node_routing(node);
      int64_t *rows = sizes.routed_rows[routing->index] = NEW_ARRAY(&scratch, int64_t, routing->experts);
      count_routed_rows(node, operands[0], size_of(routing->slots, &sizes), rows);
    }
    Arrays *result = &arrays[node->id];
    *result = allocate(&scratch, node, sizes);
    if (!result->values) {
      ok = fail_at(graph->context, node->where, "out of memory for this %s", node_type_text(graph, node));
      break;
    }
    if (node->op == OP_INPUT)
      unpack_input(node, tensors[node->attributes.index], result);
    else if (node_class(node) == CLASS_EXPERTS)
      compute_experts_op(node, operands, result);
    else
      compute_each_part(node, operands, result, sizes);
    if (observe && node->dtype != DTYPE_I32)
      observe(state, &(Evaluation){node, result->values, result->count, result, operands});
    for (int i = 0; i < node->operand_count; i++)
      if (!--uses_left[node->operands[i]->id]) {
        free(arrays[node->operands[i]->id].values);
        arrays[node->operands[i]->id].values = NULL;
      }
  }
  const int *places = graph_output_tensors(graph, &scratch);
  for (int i = 0; ok && i < graph->outputs.count; i++)
    pack_output(graph->outputs.items[i].node, &arrays[graph->outputs.items[i].node->id], tensors[places[i]]);
  EACH (node, live)
    free(arrays[(*node)->id].values);
  arena_release(&scratch);
  return ok;
}
