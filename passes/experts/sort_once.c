// A value has a *twin* if it is made, row by row, from a scatter's result. The twin is the same work on the rows that
// were scattered. A gather of a value that has one takes the twin instead; the twins that nothing takes are dead.
#include "passes/experts/sort_once.h"

#include "ir/graph/remark.h"
#include "ir/typecheck/typecheck.h"

typedef struct {
  Node *order, *node;
} Twin;

typedef struct {
  Graph *graph;
  LIST(Twin) twins; // By node id.
} Sorter;

// How a node is seen in one order: its first `axes` axes count the slots.
typedef struct {
  Site site;
  const Node *node;
  Node *order;
  int axes;
} Rows;

static Twin twin_of(const Sorter *sorter, const Node *node) {
  return node->id < sorter->twins.count ? sorter->twins.items[node->id] : (Twin){0};
}

static Dim slots_of(const Node *order) { return node_routing(order)->slots; }

// 0 if no leading axes make up the slots.
static int slot_axes(const Node *node, const Node *order) {
  for (int axes = 1; axes <= node->shape.rank; axes++)
    if (dim_equal(shape_product(&node->shape, 0, axes), slots_of(order)))
      return axes;
  return 0;
}

// The shape of one row of `part`, which broadcasts to the node, after these leading axes.
static Shape with_row_of(const Rows *rows, Shape leading, const Node *part) {
  for (int axis = rows->axes; axis < rows->node->shape.rank; axis++)
    leading.dims[leading.rank++] = shape_aligned(&part->shape, rows->node->shape.rank, axis);
  return leading;
}

static Shape sorted_shape(const Rows *rows, const Node *part) { return with_row_of(rows, rows->order->shape, part); }

static Dim leading_size(const Rows *rows, const Node *part) {
  return shape_product(&part->shape, 0, rows->axes - (rows->node->shape.rank - part->shape.rank));
}

static Node *gathered(const Rows *rows, Node *operand) {
  Shape leading = rows->node->shape, row = with_row_of(rows, (Shape){0}, operand);
  leading.rank = rows->axes;
  Shape spread = with_row_of(rows, leading, operand), matrix = {2, {slots_of(rows->order), shape_elements(&row)}};
  Node *x = build_shaped(&rows->site, OP_RESHAPE, build_shaped(&rows->site, OP_BROADCAST, operand, &spread), &matrix);
  return op_apply(&rows->site, OP_GATHER_ROWS, (Value[]){value_tensor(rows->order), value_tensor(x)});
}

static Node *sorted_operand(const Sorter *sorter, const Rows *rows, Node *operand) {
  Twin twin = twin_of(sorter, operand);
  Shape shape = sorted_shape(rows, operand), row = with_row_of(rows, (Shape){0}, operand);
  if (twin.order == rows->order && dim_equal(leading_size(rows, operand), slots_of(rows->order)))
    return build_shaped(&rows->site, OP_RESHAPE, twin.node, &shape);
  if (dim_is(leading_size(rows, operand), 1) && rows->node->op != OP_CONCAT) // All rows share it.
    return operand->shape.rank > row.rank ? build_shaped(&rows->site, OP_RESHAPE, operand, &row) : operand;
  return build_shaped(&rows->site, OP_RESHAPE, gathered(rows, operand), &shape);
}

static bool works_row_by_row(const Rows *rows) {
  const Node *node = rows->node;
  switch (node_class(node)) {
  case CLASS_MAP:
  case CLASS_CAST: return true;
  case CLASS_IDENTITY: return node->op != OP_SAVED;
  case CLASS_FOLD: return !node_guard(node) && !(node->attributes.axes & ((1U << rows->axes) - 1));
  default:
    return node->op == OP_RESHAPE ||
           ((node->op == OP_SLICE || node->op == OP_CONCAT) && node->attributes.axis >= rows->axes);
  }
}

static Node *make_twin(const Sorter *sorter, const Rows *rows) {
  Node twin = *rows->node;
  twin.shape = sorted_shape(rows, rows->node);
  if (twin.op == OP_RESHAPE)
    return build_shaped(&rows->site, OP_RESHAPE, twin_of(sorter, twin.operands[0]).node, &twin.shape);
  Rows of_operands = *rows;
  of_operands.node = node_class(&twin) == CLASS_FOLD ? twin.operands[0] : rows->node;
  for (int i = 0; i < twin.operand_count; i++)
    if (!(twin.operands[i] = sorted_operand(sorter, &of_operands, twin.operands[i])))
      return NULL;
  if (twin.op == OP_BROADCAST)
    return build_shaped(&rows->site, OP_BROADCAST, twin.operands[0], &twin.shape);
  twin.attributes.axes >>= rows->axes - 1;
  twin.attributes.axis -= node_class(&twin) == CLASS_VIEW ? rows->axes - 1 : 0;
  return graph_intern(sorter->graph, &twin);
}

// An expert's rows cannot share an axis with an open dimension, so the rest of the shape must be fixed.
static bool has_fixed_rows(const Rows *rows) {
  return dim_is_fixed(shape_product(&rows->node->shape, rows->axes, rows->node->shape.rank - 1));
}

static Twin find_twin(const Sorter *sorter, Node *node) {
  if (node->op == OP_SCATTER_ROWS)
    return (Twin){node->operands[0], node->operands[1]};
  for (int i = 0; i < node->operand_count && !node->experts; i++) {
    Node *operand = node->operands[i], *order = twin_of(sorter, operand).order;
    Rows rows = {{.graph = sorter->graph, .where = node->where}, node, order, order ? slot_axes(node, order) : 0};
    bool is_spread = node_class(node) != CLASS_FOLD && node->op != OP_RESHAPE && rows.axes &&
                     !dim_equal(leading_size(&rows, operand), slots_of(order));
    if (rows.axes && !is_spread && has_fixed_rows(&rows) && works_row_by_row(&rows))
      return (Twin){order, make_twin(sorter, &rows)};
  }
  return (Twin){0};
}

static Node *take_twin(const Sorter *sorter, Node *gather) {
  Node *x = gather->operands[1];
  Twin twin = twin_of(sorter, x);
  Remark about = {REMARK_APPLIED, "sort-once", gather->where, .bytes = node_bytes(x)};
  if (twin.order == gather->operands[0]) {
    remark(sorter->graph, about, "these rows stay in the experts' order");
    return build_shaped(&(Site){.graph = sorter->graph, .where = gather->where}, OP_RESHAPE, twin.node, &gather->shape);
  }
  about.kind = REMARK_MISSED;
  if (twin.order)
    remark(sorter->graph, about, "these rows are sorted again: they were routed by %s, and now are by %s",
           node_routing(twin.order)->name, node_routing(gather)->name);
  return gather;
}

static Node *visit(void *state, Node *node) {
  Sorter *sorter = state;
  if (node->op == OP_GATHER_ROWS)
    return take_twin(sorter, node);
  Twin twin = find_twin(sorter, node);
  while (twin.node && sorter->twins.count <= node->id)
    PUSH(sorter->graph->arena, sorter->twins, (Twin){0});
  if (twin.node)
    sorter->twins.items[node->id] = twin;
  return sorter->graph->context->error ? NULL : node;
}

bool sort_once(Graph *graph) {
  return !graph->routings.count || graph_rewrite(graph, visit, &(Sorter){.graph = graph});
}
