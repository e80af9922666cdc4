// Every tensor is an array of floats that its type holds exactly. Sums run in double and round once.
#include "ir/interpreter/interpret.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

typedef struct Array {
  int rank;
  int64_t count, sizes[MAX_RANK], strides[MAX_RANK];
  float *values;
} Array;

static Array array_of(const Node *node, const int64_t *open_sizes) {
  Array array = {.rank = node->shape.rank, .count = 1};
  for (int axis = array.rank - 1; axis >= 0; axis--) {
    array.sizes[axis] = dim_evaluate(node->shape.dims[axis], open_sizes);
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

float evaluation_operand(const Evaluation *evaluation, int operand, int64_t index) {
  return broadcast_element(&evaluation->operands[operand], evaluation->result, index);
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

static void compute(const Node *node, const Array *operands, const Array *result, const int64_t *open_sizes) {
  int64_t start = dim_evaluate(node->attributes.start, open_sizes);
  bool skipped = node_guard(node) && broadcast_element(&operands[1], result, 0) == 0;
  for (int64_t i = 0; i < result->count; i++) {
    float value;
    switch (node_class(node)) {
    case CLASS_LEAF:
      value = node->op == OP_SIZE ? (float)dim_evaluate(node->attributes.size, open_sizes) : node->attributes.literal;
      break;
    case CLASS_FOLD: value = skipped ? node_fold_identity(node) : fold_element(node, operands, i); break;
    case CLASS_VIEW: value = view_element(node, operands, result, start, i); break;
    case CLASS_BLOCKWISE: value = block_element(node, operands, result, i); break;
    case CLASS_MATRIX: value = product_element(node, operands, result, i); break;
    default: value = map_element(node, operands, result, i); break;
    }
    result->values[i] = dtype_round(node->dtype, value, node->attributes.saturate);
  }
}

bool graph_interpret(const Graph *graph, const int64_t *open_sizes, void *const *tensors, Observer *observe,
                     void *state) {
  Arena scratch = arena_scratch(graph->arena);
  NodeList live = graph_live_nodes(graph, &scratch);
  int *uses_left = graph_count_uses(graph, live, &scratch);
  Array *arrays = NEW_ARRAY(&scratch, Array, graph->nodes.count);
  bool ok = true;
  for (int n = 0; n < live.count; n++) {
    const Node *node = live.items[n];
    Array operands[MAX_OPERANDS] = {0}, *result = &arrays[node->id];
    *result = array_of(node, open_sizes);
    if (!(result->values = calloc((size_t)MAX(result->count, 1), sizeof(float)))) {
      ok = fail_at(graph->context, node->where, "out of memory for this %s", node_type_text(graph, node));
      break;
    }
    for (int i = 0; i < node->operand_count; i++)
      operands[i] = arrays[node->operands[i]->id];
    if (node->op == OP_INPUT)
      dtype_unpack(node->dtype, tensors[node->attributes.index], result->values, result->count);
    else
      compute(node, operands, result, open_sizes);
    if (observe)
      observe(state, &(Evaluation){node, result->values, result->count, result, operands});
    for (int i = 0; i < node->operand_count; i++)
      if (!--uses_left[node->operands[i]->id]) {
        free(arrays[node->operands[i]->id].values);
        arrays[node->operands[i]->id].values = NULL;
      }
  }
  const int *places = graph_output_tensors(graph, &scratch);
  for (int i = 0; ok && i < graph->outputs.count; i++) {
    const Node *node = graph->outputs.items[i].node;
    dtype_pack(node->dtype, arrays[node->id].values, tensors[places[i]], arrays[node->id].count);
  }
  EACH (node, live)
    free(arrays[(*node)->id].values);
  arena_release(&scratch);
  return ok;
}
