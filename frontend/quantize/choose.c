#include "frontend/quantize/choose.h"

#include <fnmatch.h>
#include <string.h>

#include "frontend/quantize/experts.h"
#include "frontend/quantize/weight.h"

#define PATTERNS(array) ((Names){(const char **)(array), COUNT_OF(array), 0})

// Matrices that are not a linear's weight, or that published checkpoints keep wide.
static const char *const embeddings_and_heads[] = {
    "*embed*",     "*wte",  "*wpe", "*shared", "*_bias", "*norm*", "*head", "output", "*predictions.decoder",
    "*classifier", "*score"};
static const char *const routers[] = {"*.gate", "*.gate.wg", "*_gate", "*router*"};

typedef struct {
  Context *context;
  const Options *options;
  const Checkpoint *source;
  Choices *choices;
  bool has_experts;
} Chooser;

static bool matches_any(Names patterns, const char *name) {
  EACH (pattern, patterns)
    if (!fnmatch(*pattern, name, 0))
      return true;
  return false;
}

static const char *module_of(Arena *arena, const char *name) {
  const char *dot = strrchr(name, '.');
  return dot ? arena_copy(arena, name, (size_t)(dot - name)) : name;
}

static bool is_named_by(Arena *arena, Names patterns, const char *name) {
  return matches_any(patterns, name) || matches_any(patterns, module_of(arena, name));
}

// Rounding a router sends tokens to other experts, so a pattern such as *mlp* passes it by. It takes *.gate.
static bool is_included(const Chooser *chooser, const char *name) {
  Arena *arena = chooser->context->arena;
  bool is_router = matches_any(PATTERNS(routers), module_of(arena, name));
  if (!chooser->options->included.count)
    return !is_router && !matches_any(PATTERNS(embeddings_and_heads), module_of(arena, name));
  EACH (pattern, chooser->options->included)
    if (is_named_by(arena, (Names){pattern, 1, 1}, name) &&
        (!is_router || !chooser->has_experts || is_named_by(arena, PATTERNS(routers), *pattern)))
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
      chooser->has_experts |= experts_module_of(arena, *tensor) != NULL;
      PUSH(arena, chooser->choices->tensors, (Choice){*tensor, KEPT, parts_whole(arena, *tensor)});
    }
  EACH (choice, chooser->choices->tensors)
    choice->encoding = is_wanted(chooser, choice->tensor) ? SCALED_FP8 : KEPT;
  return true;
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

static bool quantises_any(const Choices *choices, const char *pattern) {
  EACH (choice, choices->tensors)
    if (choice->encoding != KEPT && !fnmatch(pattern, choice->tensor->name, 0))
      return true;
  return false;
}

static bool has_short_block(const Choices *choices) {
  EACH (choice, choices->tensors)
    if (choice->encoding == SCALED_FP8 && choice->parts.items[0].tensor.shape[1] % BLOCK_SIZE)
      return true;
  return false;
}

// Loaders assume that a linear is in FP8 unless it is listed as wide.
static void list_wide_modules(Arena *arena, Choices *choices) {
  EACH (choice, choices->tensors)
    EACH (part, choice->parts)
      if (choice->encoding != SCALED_FP8 && part->tensor.rank >= 2 && !text_equal(part->tensor.name, "lm_head.weight"))
        PUSH(arena, choices->wide_modules, module_of(arena, part->tensor.name));
}

// A head that is tied to the embedding is in no file, and a router may be renamed on loading, so these are listed by
// pattern.
static void list_unseen_modules(Arena *arena, Choices *choices) {
  static const char *const names[] = {"decoder", "embed_out", "lm_head", "output_projection", "proj_out", "router"};
  Text alternatives = text_new(arena);
  for (int i = 0; i < COUNT_OF(names); i++)
    if (!quantises_any(choices, arena_format(arena, "*%s.weight", names[i])))
      text_join(&alternatives, "|", names[i]);
  if (!quantises_any(choices, "lm_head.weight"))
    PUSH(arena, choices->wide_modules, "lm_head");
  if (alternatives.length && choices->format.method == METHOD_COMPRESSED_TENSORS)
    PUSH(arena, choices->wide_modules, arena_format(arena, "re:(.*[.])?(%s)$", alternatives.data));
}

bool choose_weights(Context *context, const Options *options, const Checkpoint *source, Names model_types,
                    Choices *choices) {
  Method method = options->granularity == SCALE_PER_BLOCK ? METHOD_FP8 : METHOD_COMPRESSED_TENSORS;
  *choices = (Choices){.format = {.granularity = options->granularity, .method = method}};
  Chooser chooser = {.context = context, .options = options, .source = source, .choices = choices};
  if (!apply_filter(&chooser) || !check_patterns_match(&chooser, options->included) ||
      !check_patterns_match(&chooser, options->excluded) || !experts_arrange(context, model_types, choices) ||
      !check_new_names(&chooser))
    return false;
  choices->format.has_short_block = has_short_block(choices);
  list_wide_modules(context->arena, choices);
  list_unseen_modules(context->arena, choices);
  return quantises_any(choices, "*") ||
         fail(context, "%s has no weight to quantise: %s", source->path,
              choices->notes.count ? choices->notes.items[0] : "a wide matrix named *.weight that the filter takes");
}
