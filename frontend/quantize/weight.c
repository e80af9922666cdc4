#include "frontend/quantize/weight.h"

#include <fnmatch.h>
#include <math.h>

#define LEAST_AMAX 1e-12F
// Some families store stacks outside the module that loads them. Loaders match this against the end of a name.
#define ANY_EXPERTS_MODULE ".experts"

// The part of a weight that shares a scale.
typedef struct {
  int64_t rows, columns;
} Patch;

static Patch patch_of(const StoredTensor *weight, Granularity granularity) {
  if (granularity == SCALE_PER_BLOCK)
    return (Patch){BLOCK_SIZE, BLOCK_SIZE};
  return (Patch){granularity == SCALE_PER_CHANNEL ? 1 : weight->shape[0], weight->shape[1]};
}

bool is_wide_tensor(const StoredTensor *tensor) {
  DType dtype;
  return tensor->bytes && dtype_parse(tensor->dtype, &dtype) && dtype_is_wide(dtype);
}

bool is_linear_weight(const StoredTensor *tensor) {
  return tensor->rank == 2 && text_ends_with(tensor->name, ".weight") && is_wide_tensor(tensor);
}

static bool is_stray_stack(const StoredTensor *tensor) {
  static const char *const patterns[] = {"*.input_linear.weight", "*.output_linear.weight", "*.moe.*_proj.weight"};
  bool matches = false;
  for (int i = 0; i < COUNT_OF(patterns); i++)
    matches |= !fnmatch(patterns[i], tensor->name, 0);
  return matches && tensor->rank == 3;
}

const char *experts_module_of(Arena *arena, const StoredTensor *tensor) {
  ExpertName name;
  if (!is_wide_tensor(tensor))
    return NULL;
  if (!expert_name_parse(arena, tensor->name, &name))
    return is_stray_stack(tensor) ? ANY_EXPERTS_MODULE : NULL;
  bool is_stack = tensor->rank >= 2 && !is_linear_weight(tensor) && !text_ends_with(name.rest, "bias");
  return (name.expert == NO_EXPERT ? is_stack : is_linear_weight(tensor)) ? name.module : NULL;
}

StoredTensor weight_codes_entry(const StoredTensor *weight) {
  StoredTensor codes = *weight;
  codes.dtype = dtypes[DTYPE_E4M3].safetensors_name;
  codes.bytes = 1;
  for (int axis = 0; axis < weight->rank; axis++)
    codes.bytes *= weight->shape[axis];
  return codes;
}

StoredTensor weight_scales_entry(Arena *arena, const StoredTensor *weight, Format format) {
  Patch patch = patch_of(weight, format.granularity);
  int64_t *shape = NEW_ARRAY(arena, int64_t, 2);
  shape[0] = (weight->shape[0] + patch.rows - 1) / patch.rows;
  shape[1] = (weight->shape[1] + patch.columns - 1) / patch.columns;
  return (StoredTensor){.name =
                            arena_format(arena, "%s_scale%s", weight->name, format.method == METHOD_FP8 ? "_inv" : ""),
                        .dtype = dtypes[DTYPE_F32].safetensors_name,
                        .rank = format.granularity == SCALE_PER_TENSOR ? 1 : 2,
                        .shape = shape,
                        .bytes = shape[0] * shape[1] * (int64_t)sizeof(float)};
}

typedef struct {
  DType dtype;
  const char *stored;
  int64_t pitch;
  float *line;
  uint8_t *codes;
  Fidelity fidelity;
} Walk;

static bool start_walk(Context *context, Arena *arena, const Part *part, Walk *walk) {
  int64_t rows = part->tensor.shape[0], columns = part->tensor.shape[1];
  *walk = (Walk){.stored = part_read(context, arena, part),
                 .pitch = columns,
                 .line = NEW_ARRAY(arena, float, columns),
                 .codes = NEW_ARRAY(arena, uint8_t, rows * columns)};
  return walk->stored && dtype_parse(part->tensor.dtype, &walk->dtype);
}

static bool check_finite(Context *context, const Walk *walk, const StoredTensor *weight) {
  return isfinite(walk->fidelity.signal) ||
         fail(context, "%s: '%s' holds a NaN or an infinity", weight->path, weight->name);
}

static void load_line(const Walk *walk, int64_t first, int64_t count) {
  dtype_unpack(walk->dtype, walk->stored + first * dtypes[walk->dtype].bytes, walk->line, count);
}

static float patch_amax(const Walk *walk, int64_t first, Patch patch) {
  float amax = LEAST_AMAX;
  for (int64_t start = first; start < first + patch.rows * walk->pitch; start += walk->pitch) {
    load_line(walk, start, patch.columns);
    for (int64_t i = 0; i < patch.columns; i++)
      amax = MAX(fabsf(walk->line[i]), amax);
  }
  return amax;
}

// Gives the dequantising scale.
static float encode_patch(Walk *walk, int64_t first, Patch patch, float scale) {
  float inverse = 1 / scale;
  for (int64_t start = first; start < first + patch.rows * walk->pitch; start += walk->pitch) {
    load_line(walk, start, patch.columns);
    for (int64_t i = 0; i < patch.columns; i++) {
      double value = walk->line[i];
      walk->codes[start + i] = (uint8_t)dtype_encode(DTYPE_E4M3, walk->line[i] * scale, true);
      double error = (double)dtype_decode(DTYPE_E4M3, walk->codes[start + i]) * inverse - value;
      walk->fidelity.signal += value * value;
      walk->fidelity.noise += error * error;
    }
  }
  return inverse;
}

bool weight_quantize(Context *context, Arena *arena, const Part *part, Format format, QuantizedWeight *result) {
  const StoredTensor *weight = &part->tensor;
  int64_t rows = weight->shape[0], columns = weight->shape[1];
  Walk walk;
  if (!start_walk(context, arena, part, &walk))
    return false;
  float *scales = arena_allocate(arena, (size_t)weight_scales_entry(arena, weight, format).bytes), *next = scales;
  Patch whole = patch_of(weight, format.granularity);
  for (int64_t row = 0; row < rows; row += whole.rows)
    for (int64_t column = 0; column < columns; column += whole.columns) {
      Patch patch = {MIN(whole.rows, rows - row), MIN(whole.columns, columns - column)};
      int64_t first = row * columns + column;
      *next++ = encode_patch(&walk, first, patch, dtype_largest(DTYPE_E4M3) / patch_amax(&walk, first, patch));
    }
  *result = (QuantizedWeight){walk.codes, scales, walk.fidelity};
  return check_finite(context, &walk, weight);
}

bool weight_cast_expert(Context *context, Arena *arena, const StoredTensor *stack, int64_t expert,
                        QuantizedWeight *result) {
  StoredTensor weight = expert_slice(stack, expert);
  Walk walk;
  if (!start_walk(context, arena, parts_whole(arena, &weight).items, &walk))
    return false;
  encode_patch(&walk, 0, patch_of(&weight, SCALE_PER_TENSOR), 1);
  *result = (QuantizedWeight){walk.codes, NULL, walk.fidelity};
  return check_finite(context, &walk, &weight);
}

double fidelity_decibels(Fidelity fidelity) {
  return fidelity.noise > 0 ? 10 * log10(fidelity.signal / fidelity.noise) : INFINITY;
}
