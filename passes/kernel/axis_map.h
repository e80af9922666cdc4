// What a broadcast, a slice, a concat or a short fold does to an index. A kernel follows a chain of these maps from its
// own rows, or its own columns, down to those of the value that it loads. device/maps.cuh does the same at run time.
#pragma once

#include "passes/kernel/domain.h"

typedef enum {
  MAP_SHIFTS,  // Coordinate j becomes j + start.
  MAP_CLIPS,   // The same, but there is no element where that falls outside the operand.
  MAP_REPEATS, // Every coordinate becomes 0.
} MapKind;

// The neighbouring elements that one chunk needs. They start at a multiple of their number, so one load brings them.
typedef struct {
  int size;            // 0 if chunks differ, and each lane must find its own element.
  int8_t lanes[CHUNK]; // Each lane's place among them, or -1 for no element.
} Window;

// Whether it is eight elements in their own order.
bool window_is_whole_chunk(Window window);

typedef struct AxisMap {
  MapKind kind;
  Dim inner;    // How many indices one step along the axis spans.
  Dim from, to; // The axis's size in the op's result, and in its operand.
  Dim start;
  bool is_outermost;
  bool is_aligned; // For the first map of columns: whether its chunks start at multiples of their size.
  // axis_map_append fills in the rest.
  const struct AxisMap *earlier;
  Window window;        // After this map.
  bool is_within_chunk; // It moves lanes within their window, and only scales the window's start.
} AxisMap;

// The chain that ends with `map`. Maps that it makes pointless are left out.
const AxisMap *axis_map_append(Arena *arena, const AxisMap *chain, AxisMap map);
bool axis_maps_equal(const AxisMap *a, const AxisMap *b);
bool axis_maps_have(const AxisMap *chain, MapKind kind);
int axis_maps_count(const AxisMap *chain);
// Where the index goes; for no element, to the nearest one. Open dimensions count as 1.
int64_t axis_maps_apply(const AxisMap *chain, int64_t index);
// The share of `amount`, which counts the indices that go in, that different elements in memory account for.
Dim axis_maps_distinct(const AxisMap *chain, Dim amount);
