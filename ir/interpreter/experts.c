#include "ir/interpreter/experts.h"

// An end that falls gives its expert no row, and one that overshoots counts as the last slot.
void count_routed_rows(const Node *route, const Arrays *source, int64_t slots, int64_t *rows) {
  for (int64_t i = 0, taken = 0; i < source->count; i++) {
    int32_t index = index_at(source->values, i);
    if (route->op == OP_ROUTE_BY_ENDS)
      taken += rows[i] = MAX(MIN(index, slots) - taken, 0);
    else if (index >= 0 && index < route->experts)
      rows[index]++;
  }
}

static void list_slots(const Node *route, const Arrays *source, const Arrays *order) {
  int64_t row = 0;
  for (; route->op == OP_ROUTE_BY_ENDS && row < order->count; row++)
    set_index(order->values, row, (int32_t)row);
  for (int expert = 0; route->op == OP_ROUTE && expert < route->experts; expert++)
    for (int64_t slot = 0; slot < source->count; slot++)
      if (index_at(source->values, slot) == expert)
        set_index(order->values, row++, (int32_t)slot);
}

static void move_rows(bool gathers, const Arrays *order, const Arrays *x, const Arrays *result) {
  int64_t width = result->part[0].sizes[1];
  for (int64_t row = 0; row < order->count; row++) {
    int64_t slot = index_at(order->values, row);
    memcpy(result->values + (gathers ? row : slot) * width, x->values + (gathers ? slot : row) * width,
           sizeof(float) * (size_t)width);
  }
}

void compute_experts_op(const Node *node, const Arrays *const *operands, const Arrays *result) {
  if (node_is_order(node))
    list_slots(node, operands[0], result);
  else if (node_restacks(node))
    memcpy(result->values, operands[0]->values, sizeof(float) * (size_t)result->count);
  else
    move_rows(node->op == OP_GATHER_ROWS, operands[0], operands[1], result);
}
