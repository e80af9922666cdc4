#include "passes/training/slices.h"

#include "ir/typecheck/typecheck.h"

// Every bound along one axis is a multiple of the same open dimensions, so these factors order them.
static int64_t start_of(const Node *slice) { return slice->attributes.start.factor; }

static int64_t stop_of(const Node *slice) { return start_of(slice) + slice->shape.dims[slice->attributes.axis].factor; }

bool slices_insert(Arena *arena, SliceGradients *slices, SliceGradient added) {
  EACH (other, *slices)
    if (other->slice->attributes.axis != added.slice->attributes.axis ||
        (start_of(other->slice) < stop_of(added.slice) && start_of(added.slice) < stop_of(other->slice)))
      return false;
  PUSH(arena, *slices, added);
  for (int i = slices->count - 1; i && start_of(slices->items[i - 1].slice) > start_of(added.slice); i--) {
    slices->items[i] = slices->items[i - 1];
    slices->items[i - 1] = added;
  }
  return true;
}

static Node *zeros_between(const Site *site, const Node *slice, int64_t start, int64_t stop) {
  Shape shape = slice->operands[0]->shape;
  shape.dims[slice->attributes.axis].factor = stop - start;
  return build_shaped(site, OP_BROADCAST, build_cast(site, graph_literal(site->graph, 0), slice->dtype), &shape);
}

// A balanced tree, so that no part of it is much deeper than another.
static Node *side_by_side(const Site *site, Node *const *parts, int count, int axis) {
  if (count == 1)
    return parts[0];
  Node *left = side_by_side(site, parts, count / 2, axis),
       *right = side_by_side(site, parts + count / 2, count - count / 2, axis);
  return left && right
             ? op_apply(site, OP_CONCAT, (Value[]){value_tensor(left), value_tensor(right), value_integer(axis)})
             : NULL;
}

Node *slices_join(const Site *site, SliceGradients slices) {
  const Node *any = slices.items[0].slice;
  int axis = any->attributes.axis;
  int64_t reached = 0, size = any->operands[0]->shape.dims[axis].factor;
  NodeList parts = {0};
  EACH (each, slices) {
    if (start_of(each->slice) > reached)
      PUSH(site->graph->arena, parts, zeros_between(site, any, reached, start_of(each->slice)));
    PUSH(site->graph->arena, parts, each->gradient);
    reached = stop_of(each->slice);
  }
  if (reached < size)
    PUSH(site->graph->arena, parts, zeros_between(site, any, reached, size));
  return side_by_side(site, parts.items, parts.count, axis);
}
