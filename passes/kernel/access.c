#include "passes/kernel/access.h"

bool access_equal(Access a, Access b) {
  return a.span == b.span && dim_equal(a.width, b.width) && a.offset == b.offset &&
         a.rows.gathered == b.rows.gathered && a.rows.times == b.rows.times && a.rows.plus == b.rows.plus &&
         dim_equal(a.rows.over, b.rows.over);
}

bool access_maps_rows(Access access) { return access.rows.gathered || access.rows.times || access.rows.over.factor; }

// Whether, from axis `first` up to `end`, `part` has the axes of `whole` before `kept_end`, and 1 from there on.
static bool keeps_axes(const Shape *part, const Shape *whole, int first, int kept_end, int end) {
  for (int axis = first; axis < end; axis++)
    if (!dim_equal(shape_aligned(part, whole->rank, axis), axis < kept_end ? whole->dims[axis] : dim_fixed(1)))
      return false;
  return true;
}

static RowMap divided(RowMap rows, Dim divisor) {
  if (!dim_is(divisor, 1))
    rows.over = rows.over.factor ? dim_multiply(rows.over, divisor) : divisor;
  return rows;
}

// The axes of `whole` before `split` count the rows. Rows that share one row of the operand must be neighbours.
static bool broadcast_at(int split, Access access, const Shape *whole, const Shape *operand, Access *result) {
  bool has_columns = keeps_axes(operand, whole, split, whole->rank, whole->rank);
  if (!has_columns && !keeps_axes(operand, whole, split, split, whole->rank))
    return false;
  if (has_columns && access.span == SPAN_FULL && keeps_axes(operand, whole, 0, 0, split)) {
    *result = (Access){SPAN_COLUMN, access.width, .offset = access.offset};
    return true;
  }
  for (int kept = split; kept >= 0; kept--) {
    Dim sharing = shape_product(whole, kept, split);
    if (sharing.factor && keeps_axes(operand, whole, 0, kept, split)) {
      *result = has_columns ? access : (Access){SPAN_ROW, .width = dim_fixed(1)};
      result->rows = divided(access.rows, sharing);
      return true;
    }
  }
  return false;
}

bool access_before_broadcast(Access access, const Shape *whole, const Shape *operand, Access *result) {
  for (int split = 0; access.span & SPAN_ROW && split <= whole->rank; split++)
    if (dim_equal(shape_product(whole, split, whole->rank), access.width) &&
        broadcast_at(split, access, whole, operand, result))
      return true;
  return false;
}

Access access_before_fold(Access access, int length, int index) {
  if (length > 1) {
    access.rows.times = MAX(access.rows.times, 1) * length;
    access.rows.plus = access.rows.plus * length + index;
  }
  return access;
}
