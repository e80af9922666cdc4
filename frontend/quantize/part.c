#include "frontend/quantize/part.h"

#include <string.h>

StoredTensor expert_slice(const StoredTensor *stack, int64_t expert) {
  StoredTensor slice = *stack;
  slice.rank--;
  slice.shape++;
  slice.bytes /= stack->shape[0];
  slice.offset += expert * slice.bytes;
  return slice;
}

Parts parts_whole(Arena *arena, const StoredTensor *tensor) {
  Parts parts = {NEW(arena, Part), 1, 1};
  parts.items[0] = (Part){.tensor = *tensor, .holder = *tensor};
  return parts;
}

Parts parts_of_stack(Arena *arena, const StoredTensor *stack, Family family) {
  Parts parts = {0};
  ExpertName name;
  const StackKind *kind = expert_name_parse(arena, stack->name, &name) ? stack_kind_of(name.rest) : NULL;
  bool is_transposed = family.loading == EXPERTS_AS_LINEARS;
  int row_axis = is_transposed ? 2 : 1, column_axis = is_transposed ? 1 : 2;
  if (!kind || !text_equal(name.rest, kind->name) || stack->rank != 3 ||
      stack->shape[row_axis] % kind->projection_count)
    return parts;
  int64_t *shape = NEW_ARRAY(arena, int64_t, 2);
  shape[0] = stack->shape[row_axis] / kind->projection_count;
  shape[1] = stack->shape[column_axis];
  for (name.expert = 0; name.expert < stack->shape[0]; name.expert++)
    for (int i = 0; i < kind->projection_count; i++) {
      StoredTensor slice = expert_slice(stack, name.expert), tensor = slice;
      name.rest = arena_format(arena, "%s.weight", kind->projections[family.spelling][i]);
      tensor.name = expert_name_text(arena, name);
      tensor.shape = shape;
      tensor.bytes /= kind->projection_count;
      tensor.offset += i * tensor.bytes;
      PUSH(arena, parts, is_transposed ? (Part){tensor, slice, true, i * shape[0]} : (Part){tensor, tensor, false, 0});
    }
  return parts;
}

void *part_read(Context *context, Arena *arena, const Part *part) {
  char *held = arena_allocate(arena, (size_t)part->holder.bytes);
  if (!safetensors_read(context, &part->holder, held))
    return NULL;
  if (!part->is_transposed)
    return held;
  int64_t rows = part->tensor.shape[0], columns = part->tensor.shape[1], pitch = part->holder.shape[1];
  int64_t width = part->tensor.bytes / (rows * columns);
  char *matrix = arena_allocate(arena, (size_t)part->tensor.bytes);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column++)
      memcpy(matrix + (row * columns + column) * width, held + (column * pitch + part->first_column + row) * width,
             (size_t)width);
  return matrix;
}
