#include "passes/kernel/axis_map.h"

enum { LARGEST_WINDOW = 4 * CHUNK };

static int64_t coordinate_after(const AxisMap *map, int64_t index) {
  return map->kind == MAP_REPEATS ? 0 : index / map->inner.factor % map->from.factor + map->start.factor;
}

static int64_t with_coordinate(const AxisMap *map, int64_t index, int64_t coordinate) {
  int64_t inner = map->inner.factor;
  return (index / inner / map->from.factor * map->to.factor + coordinate) * inner + index % inner;
}

static int mapped_lane(const AxisMap *map, int lane) {
  int64_t along = coordinate_after(map, lane);
  return lane < 0 || along < 0 || along >= map->to.factor ? -1 : (int)with_coordinate(map, lane, along);
}

static Window with_mapped_lanes(Window window, const AxisMap *map, int64_t size) {
  if (size > LARGEST_WINDOW)
    return (Window){0};
  window.size = (int)size;
  for (int i = 0; i < CHUNK; i++)
    window.lanes[i] = (int8_t)mapped_lane(map, window.lanes[i]);
  return window;
}

// A window may lie within one step along the axis, hold the whole axis, or hold a few steps.
static void follow_window(AxisMap *map, Window window) {
  int64_t inner = map->inner.factor, from = map->from.factor;
  map->window = (Window){0};
  map->is_within_chunk = false;
  if (!window.size || inner % window.size == 0) {
    map->window = window;
    return;
  }
  if (!dim_is_fixed(map->inner) || window.size % inner)
    return;
  int64_t steps = window.size / inner;
  if (dim_is_fixed(map->from) && dim_is_fixed(map->to) && steps % from == 0) {
    map->window = with_mapped_lanes(window, map, window.size / from * map->to.factor);
    map->is_within_chunk = true;
  } else if (from % steps == 0 && map->kind == MAP_REPEATS) {
    map->window = with_mapped_lanes(window, map, inner);
  } else if (from % steps == 0 && map->to.factor % steps == 0 && map->start.factor % steps == 0) {
    map->window = window;
  }
}

// Whether `map` takes the place of the one before it, and is changed to do so.
static bool absorbs(AxisMap *map, const AxisMap *before) {
  Dim groups, start;
  // A statistic of a whole head is the same wherever in the head a view looks.
  if (map->kind == MAP_REPEATS && dim_is(map->inner, 1) &&
      dim_divide(map->from, dim_multiply(before->to, before->inner), &groups)) {
    map->from = dim_multiply(groups, dim_multiply(before->from, before->inner));
    return true;
  }
  // A concat of many operands is a nest of them.
  if (map->kind != MAP_CLIPS || before->kind != MAP_CLIPS || !dim_equal(map->inner, before->inner) ||
      !dim_equal(map->from, before->to) || !dim_add(map->start, before->start, &start))
    return false;
  map->from = before->from;
  map->start = start;
  return true;
}

const AxisMap *axis_map_append(Arena *arena, const AxisMap *chain, AxisMap map) {
  for (; chain && absorbs(&map, chain); chain = chain->earlier)
    map.is_aligned = chain->is_aligned;
  map.earlier = chain;
  follow_window(&map, chain ? chain->window : (Window){map.is_aligned ? CHUNK : 0, {0, 1, 2, 3, 4, 5, 6, 7}});
  return arena_copy(arena, &map, sizeof map);
}

bool axis_maps_equal(const AxisMap *a, const AxisMap *b) {
  for (; a && b; a = a->earlier, b = b->earlier)
    if (a->kind != b->kind || !dim_equal(a->inner, b->inner) || !dim_equal(a->from, b->from) ||
        !dim_equal(a->to, b->to) || !dim_equal(a->start, b->start))
      return false;
  return a == b;
}

bool axis_maps_have(const AxisMap *chain, MapKind kind) {
  return chain && (chain->kind == kind || axis_maps_have(chain->earlier, kind));
}

int axis_maps_count(const AxisMap *chain) { return chain ? 1 + axis_maps_count(chain->earlier) : 0; }

int64_t axis_maps_apply(const AxisMap *chain, int64_t index) {
  if (!chain)
    return index;
  index = axis_maps_apply(chain->earlier, index);
  return with_coordinate(chain, index, MIN(MAX(coordinate_after(chain, index), 0), chain->to.factor - 1));
}

// A slice skips whole stretches of memory, unless it picks among a window's lanes.
Dim axis_maps_distinct(const AxisMap *chain, Dim amount) {
  if (!chain)
    return amount;
  amount = axis_maps_distinct(chain->earlier, amount);
  Dim scaled;
  bool scales = chain->kind != MAP_SHIFTS || (chain->is_within_chunk && chain->window.size);
  return scales && dim_divide(dim_multiply(amount, chain->to), chain->from, &scaled) ? scaled : amount;
}

bool window_is_whole_chunk(Window window) {
  bool in_order = window.size == CHUNK;
  for (int i = 0; i < CHUNK; i++)
    in_order &= window.lanes[i] == i;
  return in_order;
}
