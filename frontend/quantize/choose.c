#include "frontend/quantize/choose.h"

#include "frontend/quantize/experts.h"
#include "frontend/quantize/loadable.h"
#include "frontend/quantize/weight.h"

typedef struct {
  Context *context;
  const Options *options;
  const Checkpoint *source;
  Choices *choices;
} Chooser;

static bool is_named_by(Arena *arena, Names patterns, const char *name) {
  return patterns_match(patterns, name) || patterns_match(patterns, module_of(arena, name));
}

// Rounding a router sends tokens to other experts, so a pattern such as *mlp* passes it by. It takes *.gate.
static bool is_included(const Chooser *chooser, const char *name) {
  Arena *arena = chooser->context->arena;
  const Quirks *quirks = &chooser->choices->quirks;
  const char *module = module_of(arena, name);
  bool is_plain = patterns_match(quirks->of[QUIRK_PLAIN_LINEAR], module);
  bool is_router = quirks_is_router(quirks, module);
  if (!chooser->options->included.count)
    return is_plain || (!is_router && !patterns_match(quirks->of[QUIRK_USUALLY_WIDE], module));
  EACH (pattern, chooser->options->included)
    if (is_named_by(arena, (Names){pattern, 1, 1}, name) &&
        (!is_router || !chooser->choices->has_experts || is_named_by(arena, quirks->of[QUIRK_ROUTER], *pattern)))
      return true;
  return false;
}

static bool is_wanted(const Chooser *chooser, const StoredTensor *tensor) {
  Arena *arena = chooser->context->arena;
  return (is_linear_weight(tensor) || experts_module_of(arena, tensor)) &&
         !is_named_by(arena, chooser->options->excluded, tensor->name) && is_included(chooser, tensor->name);
}

static bool apply_filter(Chooser *chooser) {
  Arena *arena = chooser->context->arena;
  EACH (shard, chooser->source->shards)
    EACH (tensor, (*shard)->contents.tensors) {
      DType dtype;
      if (dtype_parse((*tensor)->dtype, &dtype) && dtype_is_fp8(dtype))
        return fail(chooser->context, "%s: '%s' is already FP8", (*tensor)->path, (*tensor)->name);
      if (patterns_match(chooser->choices->quirks.of[QUIRK_ALREADY_QUANTISED], (*tensor)->name))
        return fail(chooser->context, "%s has '%s': this checkpoint is already quantised", (*tensor)->path,
                    (*tensor)->name);
      chooser->choices->has_experts |= experts_module_of(arena, *tensor) != NULL;
      PUSH(arena, chooser->choices->tensors, (Choice){*tensor, KEPT, parts_whole(arena, *tensor), NULL});
    }
  EACH (choice, chooser->choices->tensors)
    choice->encoding = is_wanted(chooser, choice->tensor) ? SCALED_FP8 : KEPT;
  return true;
}

// A tower is small, and runs once for each image. But a checkpoint with nothing else is that tower.
static void keep_towers_wide(Arena *arena, Choices *choices) {
  Names towers = choices->quirks.of[QUIRK_TOWER];
  bool has_more = false;
  EACH (choice, choices->tensors) {
    bool is_in_tower = part_among(towers, choice->tensor->name);
    if (is_in_tower &&
        patterns_match(choices->quirks.of[QUIRK_SPLIT_ON_LOADING], module_of(arena, choice->tensor->name)))
      return;
    has_more |= choice->encoding != KEPT && !is_in_tower;
  }
  EACH (choice, choices->tensors)
    if (has_more && choice->encoding != KEPT && part_among(towers, choice->tensor->name))
      choice_keep_wide(arena, choice, "they belong to a vision or audio tower, which only --include takes");
}

// A mistyped pattern would silently change what is quantised.
static bool check_patterns_match(const Chooser *chooser, Names patterns) {
  EACH (pattern, patterns) {
    bool matches = false;
    EACH (choice, chooser->choices->tensors)
      matches = matches || is_named_by(chooser->context->arena, (Names){pattern, 1, 1}, choice->tensor->name);
    if (!matches)
      return fail(chooser->context, "'%s' matches no tensor or module of %s; use * for a part of a name", *pattern,
                  chooser->source->path);
  }
  return true;
}

static bool claim_name(const Chooser *chooser, Table *owners, const char *name, const StoredTensor *tensor) {
  const StoredTensor *owner = table_find(owners, name);
  table_put(owners, chooser->context->arena, name, tensor);
  return !owner || owner == tensor || fail(chooser->context, "%s already has a tensor '%s'", owner->path, name);
}

static bool check_new_names(const Chooser *chooser) {
  Arena *arena = chooser->context->arena;
  Table owners = {0};
  EACH (choice, chooser->choices->tensors)
    table_put(&owners, arena, choice->tensor->name, choice->tensor);
  EACH (choice, chooser->choices->tensors)
    EACH (part, choice->parts)
      if (!claim_name(chooser, &owners, part->tensor.name, choice->tensor) ||
          (choice->encoding == SCALED_FP8 &&
           !claim_name(chooser, &owners, weight_scales_entry(arena, &part->tensor, chooser->choices->format).name,
                       choice->tensor)))
        return false;
  return true;
}

static bool quantises_any(Arena *arena, const Choices *choices, const char *pattern) {
  EACH (choice, choices->tensors)
    if (choice->encoding != KEPT && is_named_by(arena, (Names){&pattern, 1, 1}, choice->tensor->name))
      return true;
  return false;
}

static bool has_short_block(const Choices *choices) {
  EACH (choice, choices->tensors)
    if (choice->encoding == SCALED_FP8 && choice->parts.items[0].tensor.shape[1] % BLOCK_SIZE)
      return true;
  return false;
}

static void add_notes(const Chooser *chooser) {
  Arena *arena = chooser->context->arena;
  Choices *choices = chooser->choices;
  choices_explain_wide(arena, choices);
  EACH (pattern, chooser->options->included)
    if (!quantises_any(arena, choices, *pattern))
      PUSH(arena, choices->notes,
           arena_format(arena, "--include='%s' has no effect: all that it matches stays wide", *pattern));
}

bool choose_weights(Context *context, const Options *options, const Checkpoint *source, Names model_types,
                    bool is_for_transformers, Choices *choices) {
  Arena *arena = context->arena;
  Method method = options->granularity == SCALE_PER_BLOCK ? METHOD_FP8 : METHOD_COMPRESSED_TENSORS;
  *choices = (Choices){.format = {.granularity = options->granularity, .method = method},
                       .family = family_of(arena, model_types),
                       .quirks = quirks_of(arena, model_types),
                       .has_model_type = model_types.count};
  Chooser chooser = {.context = context, .options = options, .source = source, .choices = choices};
  if (!apply_filter(&chooser) || !check_patterns_match(&chooser, options->included) ||
      !check_patterns_match(&chooser, options->excluded))
    return false;
  if (!options->included.count)
    keep_towers_wide(arena, choices);
  if ((is_for_transformers && !loadable_narrow(context, options->gpu_only, choices)) ||
      !experts_arrange(context, choices) || !check_new_names(&chooser))
    return false;
  choices->format.has_short_block = has_short_block(choices);
  add_notes(&chooser);
  if (quantises_any(arena, choices, "*"))
    return true;
  EACH (choice, choices->tensors)
    if (choice->why_wide)
      return fail(context, "%s has no weight to quantise: '%s' and its like stay wide: %s", source->path,
                  choice->tensor->name, choice->why_wide);
  return fail(context, "%s has no weight to quantise: a wide matrix named *.weight that the filter takes",
              source->path);
}
