#include "frontend/quantize/logit_offset.h"

#include <math.h>

#include "frontend/quantize/weight.h"

// From here on, bf16's steps are 1/4 or more.
#define LARGE_OFFSET 32

// The earlier of the quirk's patterns wins.
static const StoredTensor *find_tensor(const Choices *choices, Quirk quirk, int rank) {
  EACH (pattern, choices->quirks.of[quirk])
    EACH (choice, choices->tensors)
      if (choice->tensor->rank == rank && is_wide_tensor(choice->tensor) &&
          patterns_match((Names){pattern, 1, 1}, choice->tensor->name))
        return choice->tensor;
  return NULL;
}

static bool find_mean_logit(Context *context, Arena *arena, const StoredTensor *head, const StoredTensor *bias,
                            double *mean) {
  int64_t rows = head->shape[0], width = head->shape[1];
  char *stored_head = arena_allocate(arena, (size_t)head->bytes);
  char *stored_bias = arena_allocate(arena, (size_t)bias->bytes);
  float *row = NEW_ARRAY(arena, float, width), *input = NEW_ARRAY(arena, float, width);
  DType head_type, bias_type;
  if (!safetensors_read(context, head, stored_head) || !safetensors_read(context, bias, stored_bias) ||
      !dtype_parse(head->dtype, &head_type) || !dtype_parse(bias->dtype, &bias_type))
    return false;
  dtype_unpack(bias_type, stored_bias, input, width);
  double total = 0;
  for (int64_t token = 0; token < rows; token++) {
    dtype_unpack(head_type, stored_head + token * (head->bytes / rows), row, width);
    for (int64_t i = 0; i < width; i++)
      total += (double)row[i] * input[i];
  }
  *mean = total / (double)rows;
  return true;
}

bool logit_offset_check(Context *context, const Choices *choices) {
  const StoredTensor *head = find_tensor(choices, QUIRK_HEAD, 2), *bias = find_tensor(choices, QUIRK_FINAL_BIAS, 1);
  if (!head || !bias || head->shape[1] != bias->shape[0])
    return true;
  Arena scratch = arena_scratch(context->arena);
  double offset = 0;
  bool ok = find_mean_logit(context, &scratch, head, bias, &offset);
  arena_release(&scratch);
  if (fabs(offset) >= LARGE_OFFSET)
    warn_at(context, (Position){0},
            "'%s' and '%s' add %.0f to every logit, so this model loses much of its accuracy in bf16, with or without "
            "FP8; load it in float16 or float32",
            bias->name, head->name, offset);
  return ok;
}
