#include "frontend/quantize/loadable.h"

#include "frontend/quantize/weight.h"

#define SHORT_BLOCKS "on a CPU, transformers misreads the fp8 method's blocks where a size is no multiple of 128"
#define NO_FP8_MODULE "on a GPU, transformers would not apply their block scales"

static void keep_quirk_wide(Arena *arena, Choices *choices, Quirk quirk, const char *why) {
  EACH (choice, choices->tensors)
    if (choice->encoding != KEPT && patterns_match(choices->quirks.of[quirk], module_of(arena, choice->tensor->name)))
      choice_keep_wide(arena, choice, why);
}

// Most routers are no nn.Linear, and nothing in a checkpoint tells which are.
static void keep_routers_wide(Arena *arena, Choices *choices) {
  EACH (choice, choices->tensors)
    if (choice->encoding != KEPT && choices->has_experts && !experts_module_of(arena, choice->tensor) &&
        quirks_is_router(&choices->quirks, module_of(arena, choice->tensor->name)))
      choice_keep_wide(arena, choice, "transformers would drop a router's scales");
}

static bool fails_as_compressed(const Choices *choices) {
  EACH (choice, choices->tensors)
    if (choice->encoding != KEPT && !text_equal(choice->tensor->dtype, dtypes[DTYPE_F32].safetensors_name) &&
        patterns_match(choices->quirks.of[QUIRK_COMPRESSED_IN_F32], choice->tensor->name))
      return true;
  return false;
}

// That loader takes a block's size to be the weight's size over the number of its scales.
static bool has_unequal_blocks(const Choice *choice) {
  const StoredTensor *weight = choice->tensor;
  bool unequal = false;
  for (int axis = weight->rank - 2; choice->encoding != KEPT && axis < weight->rank; axis++)
    unequal |= weight->shape[axis] > BLOCK_SIZE && weight->shape[axis] % BLOCK_SIZE;
  return unequal;
}

// Why the fp8 method will not do, or NULL.
static const char *need_for_compressed_tensors(Arena *arena, const Choices *choices, bool gpu_only) {
  ExpertLoading loading = choices->family.loading;
  bool has_unequal = false, has_scaled_experts = false;
  EACH (choice, choices->tensors) {
    if (patterns_match(choices->quirks.of[QUIRK_ONLY_AS_COMPRESSED], choice->tensor->name))
      return arena_format(arena, "transformers' fp8 method cannot load '%s'", choice->tensor->name);
    bool is_expert = choice->encoding != KEPT && experts_module_of(arena, choice->tensor);
    if (is_expert && loading == EXPERTS_AS_LINEARS)
      return "transformers' fp8 method cannot load these experts";
    bool is_scaled = is_expert && (loading == EXPERTS_MERGED || is_linear_weight(choice->tensor));
    has_scaled_experts |= is_scaled;
    has_unequal |= !is_expert && has_unequal_blocks(choice);
  }
  // Only the fp8 method has block scales for experts, and those are most of a model.
  bool switches = has_unequal && !has_scaled_experts && !gpu_only && !fails_as_compressed(choices);
  return switches ? SHORT_BLOCKS " (--gpu-only overlooks that)" : NULL;
}

// nn.MultiheadAttention hands its out_proj's weight straight to a function.
static void keep_multihead_attention_wide(Arena *arena, Choices *choices) {
  Table attentions = {0};
  EACH (choice, choices->tensors)
    if (text_ends_with(choice->tensor->name, ".in_proj_weight"))
      table_put(&attentions, arena, arena_format(arena, "%s.out_proj.weight", module_of(arena, choice->tensor->name)),
                choice);
  EACH (choice, choices->tensors)
    if (choice->encoding != KEPT && table_find(&attentions, choice->tensor->name))
      choice_keep_wide(arena, choice, NO_FP8_MODULE);
}

static void settle_blocks(Arena *arena, Choices *choices, bool gpu_only) {
  const char *need = need_for_compressed_tensors(arena, choices, gpu_only);
  if (need) {
    choices->format.method = METHOD_COMPRESSED_TENSORS;
    PUSH(arena, choices->notes,
         arena_format(arena, "%s, so the format is compressed-tensors, and each scale is named weight_scale", need));
    return;
  }
  keep_quirk_wide(arena, choices, QUIRK_NO_FP8_MODULE, NO_FP8_MODULE);
  keep_multihead_attention_wide(arena, choices);
  const char *why = arena_format(arena, SHORT_BLOCKS "; %s",
                                 fails_as_compressed(choices) ? "--gpu-only may take them"
                                                              : "--scales=channel takes them, and so may --gpu-only");
  EACH (choice, choices->tensors) {
    bool gets_scales = is_linear_weight(choice->tensor) || choices->family.loading == EXPERTS_MERGED;
    if (!gpu_only && gets_scales && has_unequal_blocks(choice))
      choice_keep_wide(arena, choice, why);
  }
}

static bool check_split_weights(Context *context, const Choices *choices) {
  EACH (choice, choices->tensors)
    if (is_linear_weight(choice->tensor) &&
        (choice->encoding == KEPT || choices->format.granularity != SCALE_PER_CHANNEL) &&
        patterns_match(choices->quirks.of[QUIRK_SPLIT_ON_LOADING], module_of(context->arena, choice->tensor->name)))
      return fail(context,
                  "transformers splits '%s' on loading, which works only if it is in FP8 with --scales=channel",
                  choice->tensor->name);
  return true;
}

static bool check_required(Context *context, const Choices *choices) {
  Names required = choices->quirks.of[QUIRK_REQUIRED];
  bool has_it = !required.count;
  EACH (choice, choices->tensors)
    has_it = has_it || patterns_match(required, choice->tensor->name);
  return has_it || fail(context,
                        "transformers loads a quantised model of this type only if it has a tensor %s; "
                        "-o NAME.safetensors writes the weights alone",
                        required.items[0]);
}

static bool check_method(Context *context, const Choices *choices) {
  return choices->format.method == METHOD_FP8 || !fails_as_compressed(choices) ||
         fail(context, "under compressed-tensors, transformers runs a model of this type only in f32; "
                       "use --scales=block, or an f32 checkpoint");
}

bool loadable_narrow(Context *context, bool gpu_only, Choices *choices) {
  Arena *arena = context->arena;
  keep_quirk_wide(arena, choices, QUIRK_NOT_LINEAR, "they are not a linear's, so transformers would drop their scales");
  keep_quirk_wide(arena, choices, QUIRK_RENAMED_HEAD, "transformers renames this head, and would drop its scales");
  keep_routers_wide(arena, choices);
  if (choices->format.method == METHOD_FP8)
    settle_blocks(arena, choices, gpu_only);
  return check_method(context, choices) && check_required(context, choices) && check_split_weights(context, choices);
}
