#include "ir/graph/shape.h"

#include <inttypes.h>

enum { POWER_BITS = 4, MAX_POWER = 15, TYPICAL_OPEN_SIZE = 8192 };

Dim dim_fixed(int64_t size) { return (Dim){.factor = size}; }

Dim dim_open(int name_index) { return (Dim){1, .powers = (uint64_t)1 << (POWER_BITS * name_index)}; }

Dim dim_routed(const Routing *routing) { return (Dim){1, .routing = routing}; }

bool dim_is_fixed(Dim dim) { return !dim.powers && !dim.routing; }

bool dim_is(Dim dim, int64_t size) { return dim_equal(dim, dim_fixed(size)); }

bool dim_equal(Dim a, Dim b) { return a.factor == b.factor && a.powers == b.powers && a.routing == b.routing; }

int dim_power(Dim dim, int name_index) { return (int)(dim.powers >> (POWER_BITS * name_index)) & MAX_POWER; }

static int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) || product == INT64_MIN ? INT64_MAX : product;
}

Dim dim_negate(Dim dim) { return (Dim){-dim.factor, dim.powers, dim.routing}; }

Dim dim_over_routing(Dim dim) {
  return dim.routing ? dim_multiply((Dim){dim.factor, .powers = dim.powers}, dim.routing->slots) : dim;
}

Dim dim_multiply(Dim a, Dim b) {
  if (!a.factor || !b.factor)
    return dim_fixed(0);
  if (a.routing && b.routing)
    return dim_fixed(INT64_MAX);
  for (int name = 0; a.powers && b.powers && name < MAX_OPEN_NAMES; name++)
    if (dim_power(a, name) + dim_power(b, name) > MAX_POWER)
      return dim_fixed(INT64_MAX);
  return (Dim){saturating_product(a.factor, b.factor), a.powers + b.powers, a.routing ? a.routing : b.routing};
}

bool dim_divide(Dim a, Dim b, Dim *quotient) {
  if (!b.factor || a.factor % b.factor || (a.factor && b.routing && a.routing != b.routing))
    return false;
  for (int name = 0; a.factor && name < MAX_OPEN_NAMES; name++)
    if (dim_power(a, name) < dim_power(b, name))
      return false;
  *quotient = (Dim){a.factor / b.factor, a.factor ? a.powers - b.powers : 0, b.routing ? NULL : a.routing};
  return true;
}

bool dim_add(Dim a, Dim b, Dim *sum) {
  int64_t factor;
  if ((a.factor && b.factor && (a.powers != b.powers || a.routing != b.routing)) ||
      __builtin_add_overflow(a.factor, b.factor, &factor) || factor == INT64_MIN)
    return false;
  *sum = factor ? (Dim){factor, a.powers | b.powers, a.routing ? a.routing : b.routing} : dim_fixed(0);
  return true;
}

int64_t dim_evaluate(Dim dim, const int64_t *open_sizes) {
  int64_t size = dim.factor;
  for (int name = 0; dim.powers && name < MAX_OPEN_NAMES; name++)
    for (int power = dim_power(dim, name); power > 0; power--)
      size = saturating_product(size, open_sizes[name]);
  return size;
}

// A product of open names, such as batch times sequence, counts as one typical token count.
double dim_estimate(Dim dim) {
  dim = dim_over_routing(dim);
  return (double)dim.factor * (dim.powers ? TYPICAL_OPEN_SIZE : 1);
}

const char *dim_text(Arena *arena, Dim dim, const OpenNames *open) {
  Text text = text_new(arena);
  if (dim.factor != 1 || dim_is_fixed(dim))
    text_print(&text, "%" PRId64, dim.factor);
  for (int name = 0; name < open->count; name++)
    for (int power = dim_power(dim, name); power > 0; power--)
      text_join(&text, " * ", open->names[name]);
  if (dim.routing)
    text_join(&text, " * ", dim.routing->name);
  return text.data;
}

Dim shape_product(const Shape *shape, int first, int end) {
  Dim product = dim_fixed(1);
  for (int axis = first; axis < end; axis++)
    product = dim_multiply(product, shape->dims[axis]);
  return product;
}

Dim shape_elements(const Shape *shape) { return shape_product(shape, 0, shape->rank); }

Dim shape_columns(const Shape *shape) { return shape->rank ? shape->dims[shape->rank - 1] : dim_fixed(1); }

Dim shape_rows(const Shape *shape) { return shape_product(shape, 0, shape->rank - 1); }

Shape shape_per_row(const Shape *shape) {
  Shape per_row = *shape;
  per_row.dims[MAX(shape->rank - 1, 0)] = dim_fixed(1);
  return per_row;
}

Dim shape_aligned(const Shape *shape, int rank, int axis) {
  int own_axis = axis - (rank - shape->rank);
  return own_axis < 0 ? dim_fixed(1) : shape->dims[own_axis];
}

bool shape_equal(const Shape *a, const Shape *b) {
  for (int axis = 0; a->rank == b->rank && axis < a->rank; axis++)
    if (!dim_equal(a->dims[axis], b->dims[axis]))
      return false;
  return a->rank == b->rank;
}

bool shape_broadcast(const Shape *a, const Shape *b, Shape *result) {
  Shape both = {.rank = MAX(a->rank, b->rank)};
  for (int axis = 0; axis < both.rank; axis++) {
    Dim left = shape_aligned(a, both.rank, axis), right = shape_aligned(b, both.rank, axis);
    if (!dim_equal(left, right) && !dim_is(left, 1) && !dim_is(right, 1))
      return false;
    both.dims[axis] = dim_is(left, 1) ? right : left;
  }
  *result = both;
  return true;
}

bool shape_within_limits(const Shape *shape) {
  Dim product = dim_fixed(1); // Empty axes count as 1, so that no partial product can overflow either.
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis].factor > MAX_DIMENSION)
      return false;
    if (shape->dims[axis].factor)
      product = dim_multiply(product, shape->dims[axis]);
  }
  return product.factor < (int64_t)1 << 52;
}

const char *shape_text(Arena *arena, const Shape *shape, const OpenNames *open) {
  Text dims = text_new(arena);
  for (int axis = 0; axis < shape->rank; axis++)
    text_join(&dims, ", ", dim_text(arena, shape->dims[axis], open));
  return arena_format(arena, "[%s]", dims.data);
}
