// Sizes that may depend on open dimensions, and shapes made of them.
#pragma once

#include <stdint.h>

#include "ir/base/text.h"

enum { MAX_RANK = 6, MAX_OPEN_NAMES = 16, MAX_EXPERTS = 4096 };
#define MAX_DIMENSION INT32_MAX

// `factor` times a product of open names. Hex digit i of `powers` is the exponent of name i.
typedef struct {
  int64_t factor;
  uint64_t powers;
  const struct Routing *routing; // If there is one, the size is also multiplied by the rows that it gives an expert.
} Dim;

// One way of sharing rows out among experts. How many each expert gets is known only on the device.
typedef struct Routing {
  const char *name; // Of that count.
  int index;        // In Graph.routings.
  Dim slots;        // The rows that there are to share out.
  int experts;
} Routing;

typedef struct {
  int rank;
  Dim dims[MAX_RANK];
} Shape;

// The names of a graph's open dimensions.
typedef struct {
  int count;
  const char *names[MAX_OPEN_NAMES];
} OpenNames;

Dim dim_fixed(int64_t size);
Dim dim_open(int name_index);
Dim dim_routed(const Routing *routing);
bool dim_is_fixed(Dim dim);
bool dim_is(Dim dim, int64_t size);
bool dim_equal(Dim a, Dim b);
int dim_power(Dim dim, int name_index);
Dim dim_negate(Dim dim);
// Added up over the experts, at most. Other sizes stay as they are.
Dim dim_over_routing(Dim dim);
// An overflow gives a factor of INT64_MAX, which no shape accepts.
Dim dim_multiply(Dim a, Dim b);
// These return false if the result is no single product, as M + 1 is not.
bool dim_divide(Dim a, Dim b, Dim *quotient);
bool dim_add(Dim a, Dim b, Dim *sum);
// The size for these values of the open names, and for one routed row; INT64_MAX on overflow.
int64_t dim_evaluate(Dim dim, const int64_t *open_sizes);
// The size for a typical batch, to compare costs at compile time.
double dim_estimate(Dim dim);
const char *dim_text(Arena *arena, Dim dim, const OpenNames *open);

// The product of the axes from `first` up to, but not including, `end`.
Dim shape_product(const Shape *shape, int first, int end);
Dim shape_elements(const Shape *shape);
// A shape as a matrix: its last axis, and all the others together.
Dim shape_columns(const Shape *shape);
Dim shape_rows(const Shape *shape);
// The same shape with a last axis of 1.
Shape shape_per_row(const Shape *shape);
// The axis of `shape` that lines up with `axis` of a broadcast result of `rank` axes; 1 if there is none.
Dim shape_aligned(const Shape *shape, int rank, int axis);
bool shape_equal(const Shape *a, const Shape *b);
bool shape_broadcast(const Shape *a, const Shape *b, Shape *result);
bool shape_within_limits(const Shape *shape);
const char *shape_text(Arena *arena, const Shape *shape, const OpenNames *open);
