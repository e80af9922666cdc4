#include "ir/tables/scale_format.h"

#include <assert.h>

const ScaleLayout scale_layouts[SCALE_LAYOUT_COUNT] = {
#define LAYOUT(id, rows, depth, order, padding, cublas) {rows, depth, order, padding},
#define PAIR(...)
#include "ir/tables/scale_formats.def"
};

const ScaleFormat scale_formats[SCALE_FORMAT_COUNT] = {
#define LAYOUT(...)
#define PAIR(id, name, a, b, needs)                                                                                    \
  {name, "SCALES_" #id, &scale_layouts[PER_##a##_SCALES], &scale_layouts[PER_##b##_SCALES], needs},
#include "ir/tables/scale_formats.def"
};

const ScaleLayout *scale_layout_find(int rows, int depth) {
  int i = 0;
  while (i < SCALE_LAYOUT_COUNT && (scale_layouts[i].rows != rows || scale_layouts[i].depth != depth))
    i++;
  assert(i < SCALE_LAYOUT_COUNT);
  return &scale_layouts[i];
}

ScaleFormatId scale_format_find(const ScaleLayout *a, const ScaleLayout *b) {
  ScaleFormatId id = 0;
  while (id < SCALE_FORMAT_COUNT && (scale_formats[id].a != a || scale_formats[id].b != b))
    id++;
  assert(id < SCALE_FORMAT_COUNT);
  return id;
}
