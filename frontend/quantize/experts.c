#include "frontend/quantize/experts.h"

#include "frontend/quantize/weight.h"

// Scaled e4m3 gives about 31.5 dB, and each bit that is lost costs 6.
#define LEAST_UNSCALED_DECIBELS 25.5

typedef enum {
  FILTERED_OUT,
  PARTLY_FILTERED_OUT,
  PARTLY_FILTERED_OUT_IN_BLOCKS,
  BLOCK_SPANS_GATE_AND_UP,
  NO_BLOCK_LOADER,
  NEEDS_SCALES,
  NO_MODEL_TYPE,
  UNKNOWN_STACK,
} Obstacle;

static const char *const explanations[] = {
    [FILTERED_OUT] = "--include or --exclude leaves them out",
    [PARTLY_FILTERED_OUT] = "the filter takes a projection from only some experts, and transformers stacks them all",
    [PARTLY_FILTERED_OUT_IN_BLOCKS] = "the filter takes only some of their weights, and with block scales transformers "
                                      "loads all or none; --scales=channel lets a whole projection stay wide",
    [BLOCK_SPANS_GATE_AND_UP] = "their width is not a multiple of 128, so transformers cannot join the blocks of gate "
                                "and up; --scales=channel or --scales=tensor takes them",
    [NO_BLOCK_LOADER] =
        "the rest of this model needs compressed-tensors, in which transformers reads no block scales for "
        "experts; --scales=channel or --scales=tensor takes them",
    [NEEDS_SCALES] = "transformers reads no scales for them in any format, and e4m3 without a scale would lose more "
                     "than a bit of their precision",
    [NO_MODEL_TYPE] = "only the model_type in a config.json tells how a stack is laid out; give the model's folder",
    [UNKNOWN_STACK] = "no format is known in which transformers loads these stacks in FP8 on every device",
};

// The experts of one layer.
typedef struct {
  const char *module;
  LIST(Choice *) weights;
} Layer;

typedef LIST(Layer *) Layers;

typedef struct {
  Context *context;
  Choices *choices;
} Arranger;

static bool is_stack(const Choice *weight) { return !is_linear_weight(weight->tensor); }

static Layers find_layers(Arena *arena, const Choices *choices) {
  Layers layers = {0};
  Table by_module = {0};
  EACH (choice, choices->tensors) {
    const char *module = experts_module_of(arena, choice->tensor);
    if (!module)
      continue;
    Layer *layer = table_find(&by_module, module);
    if (!layer) {
      layer = NEW(arena, Layer);
      layer->module = module;
      table_put(&by_module, arena, module, layer);
      PUSH(arena, layers, layer);
    }
    PUSH(arena, layer->weights, choice);
  }
  return layers;
}

static int count_quantised(const Layer *layer) {
  int count = 0;
  EACH (weight, layer->weights)
    count += (*weight)->encoding != KEPT;
  return count;
}

static void keep_wide(Arranger *arranger, Choice *weight, Obstacle obstacle) {
  choice_keep_wide(arranger->context->arena, weight, explanations[obstacle]);
}

static void keep_layer_wide(Arranger *arranger, const Layer *layer, Obstacle obstacle) {
  EACH (weight, layer->weights)
    if ((*weight)->encoding != KEPT)
      keep_wide(arranger, *weight, obstacle);
}

static void split_stack(Arranger *arranger, Choice *stack) {
  stack->parts = parts_of_stack(arranger->context->arena, stack->tensor, arranger->choices->family);
  if (!stack->parts.count)
    keep_wide(arranger, stack, UNKNOWN_STACK);
}

// Each expert is judged alone, so that a large one cannot hide what a small one loses.
static bool try_unscaled(Arranger *arranger, Choice *stack) {
  bool ok = true, is_close = true;
  for (int64_t expert = 0; ok && is_close && expert < stack->tensor->shape[0]; expert++) {
    Arena scratch = arena_scratch(arranger->context->arena);
    QuantizedWeight cast;
    ok = weight_cast_expert(arranger->context, &scratch, stack->tensor, expert, &cast);
    is_close = ok && fidelity_decibels(cast.fidelity) >= LEAST_UNSCALED_DECIBELS;
    arena_release(&scratch);
  }
  if (is_close)
    stack->encoding = UNSCALED_FP8;
  else
    keep_wide(arranger, stack, NEEDS_SCALES);
  return ok;
}

static bool arrange_stack(Arranger *arranger, Choice *stack) {
  ExpertLoading loading = arranger->choices->family.loading;
  bool is_compressed = arranger->choices->format.method == METHOD_COMPRESSED_TENSORS;
  if (stack->encoding == KEPT && !(loading == EXPERTS_AS_LINEARS && is_compressed))
    return true;
  if (loading == EXPERTS_UNKNOWN || stack->tensor->rank != 3)
    keep_wide(arranger, stack, arranger->choices->has_model_type ? UNKNOWN_STACK : NO_MODEL_TYPE);
  else if (loading != EXPERTS_UNSCALED)
    split_stack(arranger, stack);
  else
    return try_unscaled(arranger, stack);
  return true;
}

// "down_proj.weight"
static const char *projection_of(Arena *arena, const StoredTensor *weight) {
  ExpertName name;
  return expert_name_parse(arena, weight->name, &name) ? name.rest : weight->name;
}

static void keep_projections_whole(Arranger *arranger, const Layer *layer) {
  Arena *arena = arranger->context->arena;
  Table wide = {0};
  EACH (weight, layer->weights)
    if ((*weight)->encoding == KEPT)
      table_put(&wide, arena, projection_of(arena, (*weight)->tensor), *weight);
  EACH (weight, layer->weights)
    if ((*weight)->encoding != KEPT && table_find(&wide, projection_of(arena, (*weight)->tensor)))
      keep_wide(arranger, *weight, PARTLY_FILTERED_OUT);
}

static bool gate_ends_inside_a_block(const Layer *layer) {
  EACH (weight, layer->weights) {
    const StoredTensor *first = &(*weight)->parts.items[0].tensor;
    if (text_ends_with(first->name, ".gate_proj.weight") || text_ends_with(first->name, ".w1.weight"))
      return first->shape[0] > BLOCK_SIZE && first->shape[0] % BLOCK_SIZE;
  }
  return false;
}

// Experts that transformers merges into stacks must agree with each other.
static void keep_mergeable(Arranger *arranger, const Layer *layer) {
  Format format = arranger->choices->format;
  if (format.granularity != SCALE_PER_BLOCK)
    keep_projections_whole(arranger, layer);
  else if (format.method == METHOD_COMPRESSED_TENSORS)
    keep_layer_wide(arranger, layer, NO_BLOCK_LOADER);
  else if (count_quantised(layer) < layer->weights.count)
    keep_layer_wide(arranger, layer, PARTLY_FILTERED_OUT_IN_BLOCKS);
  else if (gate_ends_inside_a_block(layer))
    keep_layer_wide(arranger, layer, BLOCK_SPANS_GATE_AND_UP);
}

static bool arrange_layer(Arranger *arranger, const Layer *layer) {
  EACH (weight, layer->weights) {
    if ((*weight)->encoding == KEPT && !(*weight)->why_wide)
      keep_wide(arranger, *weight, FILTERED_OUT);
    if (is_stack(*weight) && !arrange_stack(arranger, *weight))
      return false;
  }
  ExpertLoading loading = arranger->choices->family.loading;
  if (arranger->choices->has_model_type && loading != EXPERTS_AS_LINEARS && loading != EXPERTS_UNSCALED)
    keep_mergeable(arranger, layer);
  return true;
}

bool experts_arrange(Context *context, Choices *choices) {
  Arranger arranger = {context, choices};
  Layers layers = find_layers(context->arena, choices);
  EACH (layer, layers)
    if (!arrange_layer(&arranger, *layer))
      return false;
  bool has_unscaled = false;
  EACH (choice, choices->tensors)
    has_unscaled |= choice->encoding == UNSCALED_FP8;
  if (has_unscaled)
    PUSH(context->arena, choices->notes,
         "transformers reads no scales for these experts, so they are e4m3 without one");
  return true;
}
