#include "frontend/quantize/weight.h"

#include <math.h>

#define LEAST_AMAX 1e-12F

// The part of a weight that shares a scale.
typedef struct {
  int64_t rows, columns;
} Patch;

static Patch patch_of(const StoredTensor *weight, Granularity granularity) {
  if (granularity == SCALE_PER_BLOCK)
    return (Patch){BLOCK_SIZE, BLOCK_SIZE};
  return (Patch){granularity == SCALE_PER_CHANNEL ? 1 : weight->shape[0], weight->shape[1]};
}

StoredTensor weight_scales_entry(Arena *arena, const StoredTensor *weight, Granularity granularity) {
  Patch patch = patch_of(weight, granularity);
  int64_t *shape = NEW_ARRAY(arena, int64_t, 2);
  shape[0] = (weight->shape[0] + patch.rows - 1) / patch.rows;
  shape[1] = (weight->shape[1] + patch.columns - 1) / patch.columns;
  return (StoredTensor){
      .name = arena_format(arena, "%s_scale%s", weight->name, granularity == SCALE_PER_BLOCK ? "_inv" : ""),
      .dtype = dtypes[DTYPE_F32].safetensors_name,
      .rank = granularity == SCALE_PER_TENSOR ? 1 : 2,
      .shape = shape,
      .bytes = shape[0] * shape[1] * (int64_t)sizeof(float)};
}

typedef struct {
  DType dtype;
  const char *stored;
  int64_t pitch;
  float *line;
  uint8_t *codes;
  double signal, noise;
} Walk;

static void load_line(const Walk *walk, int64_t first, int64_t count) {
  dtype_unpack(walk->dtype, walk->stored + first * dtypes[walk->dtype].bytes, walk->line, count);
}

// Gives the dequantising scale.
static float quantize_patch(Walk *walk, int64_t first, Patch patch) {
  int64_t end = first + patch.rows * walk->pitch;
  float amax = LEAST_AMAX;
  for (int64_t start = first; start < end; start += walk->pitch) {
    load_line(walk, start, patch.columns);
    for (int64_t i = 0; i < patch.columns; i++)
      amax = MAX(fabsf(walk->line[i]), amax);
  }
  float scale = dtype_largest(DTYPE_E4M3) / amax, inverse = 1 / scale;
  for (int64_t start = first; start < end; start += walk->pitch) {
    load_line(walk, start, patch.columns);
    for (int64_t i = 0; i < patch.columns; i++) {
      double value = walk->line[i];
      walk->codes[start + i] = (uint8_t)dtype_encode(DTYPE_E4M3, walk->line[i] * scale, true);
      double error = (double)dtype_decode(DTYPE_E4M3, walk->codes[start + i]) * inverse - value;
      walk->signal += value * value;
      walk->noise += error * error;
    }
  }
  return inverse;
}

bool weight_quantize(Context *context, Arena *arena, const StoredTensor *weight, Granularity granularity,
                     QuantizedWeight *result) {
  int64_t rows = weight->shape[0], columns = weight->shape[1];
  char *stored = arena_allocate(arena, (size_t)weight->bytes);
  Walk walk = {.stored = stored,
               .pitch = columns,
               .line = NEW_ARRAY(arena, float, columns),
               .codes = NEW_ARRAY(arena, uint8_t, rows * columns)};
  if (!dtype_parse(weight->dtype, &walk.dtype) || !safetensors_read(context, weight, stored))
    return false;
  float *scale = arena_allocate(arena, (size_t)weight_scales_entry(arena, weight, granularity).bytes);
  *result = (QuantizedWeight){walk.codes, scale, INFINITY};
  Patch patch = patch_of(weight, granularity);
  for (int64_t row = 0; row < rows; row += patch.rows)
    for (int64_t column = 0; column < columns; column += patch.columns)
      *scale++ = quantize_patch(&walk, row * columns + column,
                                (Patch){MIN(patch.rows, rows - row), MIN(patch.columns, columns - column)});
  if (walk.noise > 0)
    result->decibels = 10 * log10(walk.signal / walk.noise);
  return isfinite(walk.signal) || fail(context, "%s: '%s' holds a NaN or an infinity", weight->path, weight->name);
}
