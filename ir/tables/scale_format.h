// The table of scale formats (scale_formats.def) as data. Kernels include this too, so it uses no system header.
#pragma once

#include "target.h"

typedef enum {
#define LAYOUT(id, ...) PER_##id##_SCALES,
#define PAIR(...)
#include "scale_formats.def"
  SCALE_LAYOUT_COUNT
} ScaleLayoutId;

typedef enum {
#define LAYOUT(...)
#define PAIR(id, ...) SCALES_##id,
#include "scale_formats.def"
  SCALE_FORMAT_COUNT
} ScaleFormatId;

typedef enum { BY_DEPTH, BY_ROWS } ScaleOrder;

typedef struct {
  int rows, depth;
  ScaleOrder order;
  int padding;
} ScaleLayout;

#ifndef __cplusplus
typedef struct {
  const char *name;
  const char *constant; // Its ScaleFormatId, as source.
  const ScaleLayout *a, *b;
  Capabilities needs;
} ScaleFormat;

extern const ScaleLayout scale_layouts[SCALE_LAYOUT_COUNT];
extern const ScaleFormat scale_formats[SCALE_FORMAT_COUNT];

// These must find a row: the type checker admits no other.
const ScaleLayout *scale_layout_find(int rows, int depth);
ScaleFormatId scale_format_find(const ScaleLayout *a, const ScaleLayout *b);
#endif
