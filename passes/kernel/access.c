#include "passes/kernel/access.h"

const Access scalar_access = {SPAN_SCALAR, .width.factor = 1}, row_access = {SPAN_ROW, .width.factor = 1};

bool access_equal(Access a, Access b) {
  return a.span == b.span && dim_equal(a.width, b.width) && a.offset == b.offset && a.gathered == b.gathered &&
         axis_maps_equal(a.rows, b.rows) && axis_maps_equal(a.columns, b.columns);
}

bool access_maps_rows(Access access) { return access.gathered || access.rows; }

bool access_is_mapped(Access access) { return access_maps_rows(access) || access.columns; }

bool access_has(Access access, MapKind kind) {
  return axis_maps_have(access.rows, kind) || axis_maps_have(access.columns, kind);
}

int access_group(Access access) {
  const AxisMap *map = access.columns;
  bool groups = map && !map->earlier && map->kind == MAP_REPEATS && dim_is(map->inner, 1) && dim_is_fixed(map->from);
  return groups && !access_maps_rows(access) && map->from.factor <= LONGEST_HELD_ROW ? (int)map->from.factor : 0;
}

static void map_rows(Arena *arena, Access *access, AxisMap map) {
  if (map.kind == MAP_REPEATS && map.is_outermost && dim_is(map.inner, 1))
    *access = (Access){access->span & SPAN_COLUMN, access->width, access->offset, .columns = access->columns};
  else
    access->rows = axis_map_append(arena, access->rows, map);
}

// `outer` times the map's axis and those inside it fill the width.
static bool map_columns(Arena *arena, Access *access, AxisMap map, Dim outer) {
  Dim width = dim_multiply(outer, dim_multiply(map.to, map.inner)), shift = dim_multiply(map.start, map.inner);
  map.is_outermost = dim_is(outer, 1);
  if (map.kind == MAP_REPEATS && dim_is(width, 1)) {
    *access = (Access){access->span & SPAN_ROW, width, .gathered = access->gathered, .rows = access->rows};
    return true;
  }
  if (access->width.routing || width.routing)
    return false;
  if (map.kind == MAP_SHIFTS && map.is_outermost && !access->columns && (dim_is_fixed(shift) || !shift.factor)) {
    access->offset += shift.factor;
  } else {
    map.is_aligned = (access->width.factor | access->offset) % CHUNK == 0;
    access->columns = axis_map_append(arena, access->columns, map);
  }
  access->width = width;
  return true;
}

// Makes a map of elements count rows of this width, if it moves only whole ones. A step along its axis may be less than
// a row, as when a slice of features is viewed as heads; the axis and those inside it are then taken as one.
static bool count_in_rows(AxisMap *map, Dim width) {
  AxisMap rows = *map;
  if (!dim_divide(map->inner, width, &rows.inner)) {
    rows.inner = dim_fixed(1);
    if (map->kind == MAP_REPEATS || !dim_divide(dim_multiply(map->from, map->inner), width, &rows.from) ||
        !dim_divide(dim_multiply(map->to, map->inner), width, &rows.to) ||
        !dim_divide(dim_multiply(map->start, map->inner), width, &rows.start))
      return false;
  }
  *map = rows;
  return true;
}

// The map counts elements. It becomes one of the rows or one of the columns; only a broadcast can become both.
static bool map_axis(Arena *arena, Access *access, AxisMap map) {
  Dim inner_rows, outer, in_columns, in_rows;
  if (!map.inner.factor || !map.from.factor || !map.to.factor)
    return false;
  bool steps_over_rows = access->span & SPAN_ROW && dim_divide(map.inner, access->width, &inner_rows);
  bool suits_columns =
      access->span & SPAN_COLUMN && dim_divide(access->width, dim_multiply(map.from, map.inner), &outer);
  if (suits_columns && (!steps_over_rows || dim_is(map.inner, 1)))
    return map_columns(arena, access, map, outer);
  if (access->span & SPAN_ROW && count_in_rows(&map, access->width)) {
    map_rows(arena, access, map);
    return true;
  }
  if (map.kind != MAP_REPEATS || access->span != SPAN_FULL || !dim_divide(access->width, map.inner, &in_columns) ||
      !dim_divide(map.from, in_columns, &in_rows))
    return false;
  map_rows(arena, access, (AxisMap){MAP_REPEATS, dim_fixed(1), in_rows, map.to, .is_outermost = map.is_outermost});
  map.from = in_columns;
  return map_columns(arena, access, map, dim_fixed(1));
}

// Of the axes of `shape` from `first` up to `end`, taken as one. It keeps their size until the caller says otherwise.
static AxisMap map_of(MapKind kind, const Shape *shape, int first, int end) {
  Dim size = shape_product(shape, first, end);
  return (AxisMap){kind,         shape_product(shape, end, shape->rank),
                   size,         size,
                   dim_fixed(0), .is_outermost = dim_is(shape_product(shape, 0, first), 1)};
}

Access access_per_group(Arena *arena, Access access, int group) {
  map_axis(arena, &access, (AxisMap){MAP_REPEATS, dim_fixed(1), dim_fixed(group), .to = dim_fixed(1)});
  return access;
}

bool access_before_broadcast(Arena *arena, Access *access, const Shape *whole, const Shape *operand) {
  for (int first = 0, end; first < whole->rank; first = end + 1) {
    for (end = first; end < whole->rank && dim_is(shape_aligned(operand, whole->rank, end), 1);)
      end++;
    AxisMap map = map_of(MAP_REPEATS, whole, first, end);
    map.to = dim_fixed(1);
    if (!dim_is(map.from, 1) && !map_axis(arena, access, map))
      return false;
  }
  return true;
}

bool access_before_slice(Arena *arena, Access *access, const Node *slice) {
  int axis = slice->attributes.axis;
  AxisMap map = map_of(MAP_SHIFTS, &slice->shape, axis, axis + 1);
  map.to = slice->operands[0]->shape.dims[axis];
  map.start = slice->attributes.start;
  return map_axis(arena, access, map);
}

bool access_before_concat(Arena *arena, Access *access, const Node *concat, int operand) {
  int axis = concat->attributes.axis;
  AxisMap map = map_of(MAP_CLIPS, &concat->shape, axis, axis + 1);
  map.to = concat->operands[operand]->shape.dims[axis];
  map.start = operand ? dim_negate(concat->operands[0]->shape.dims[axis]) : map.start;
  return map_axis(arena, access, map);
}

bool access_before_fold(Arena *arena, Access *access, const Node *fold, int index) {
  unsigned axes = fold->attributes.axes;
  int first = __builtin_ctz(axes);
  AxisMap map = map_of(MAP_SHIFTS, &fold->operands[0]->shape, first, first + __builtin_popcount(axes));
  map.from = dim_fixed(1);
  map.start = dim_fixed(index);
  return dim_is(map.to, 1) || map_axis(arena, access, map);
}
