// What a module is, and what transformers does with it. A checkpoint tells neither, so both go by its name and the
// model's type. tests/pytorch/test_architectures.py checks them against transformers.
#pragma once

#include "ir/base/text.h"

// Each of these has shell patterns for modules, unless it says otherwise.
typedef enum {
  QUIRK_USUALLY_WIDE, // Embeddings, heads, and weights that several modules share.
  QUIRK_ROUTER,
  QUIRK_PLAIN_LINEAR,       // Its name only looks like one of the above.
  QUIRK_TOWER,              // Parts of names, under which lies what a model sees or hears with.
  QUIRK_UNSEEN,             // Ends of linears' names that no file has: they are tied, or renamed on loading.
  QUIRK_NOT_LINEAR,         // Its scales would be dropped.
  QUIRK_RENAMED_HEAD,       // Loading gives it a name that config.json lists as wide.
  QUIRK_SPLIT_ON_LOADING,   // It must have a scale for each row: nothing else is split with it.
  QUIRK_REQUIRED,           // Without such a tensor, the model's loader fails on any quantised checkpoint.
  QUIRK_NO_FP8_MODULE,      // Under the `fp8` method on a GPU, it is left as it is, or its weight is read directly.
  QUIRK_ONLY_AS_COMPRESSED, // A model with such a tensor cannot be loaded by the `fp8` method.
  QUIRK_COMPRESSED_IN_F32,  // A model with such a tensor runs under compressed-tensors only in f32.
  QUIRK_ALREADY_QUANTISED,  // Tensors of other quantisers.
  QUIRK_HEAD,               // Tensors that give the logits. An embedding does if no head is stored.
  QUIRK_FINAL_BIAS,         // Tensors that are added to the head's input.
  QUIRK_COUNT
} Quirk;

typedef struct {
  Names of[QUIRK_COUNT];
} Quirks;

Quirks quirks_of(Arena *arena, Names model_types);
// Why transformers can load this type of model in no FP8 format, or NULL.
const char *quirks_refusal(const char *model_type);

// By its name alone: in a model without experts, it may be any gate.
bool quirks_is_router(const Quirks *quirks, const char *module);

bool patterns_match(Names patterns, const char *name);
// The tensor's name without its last part.
const char *module_of(Arena *arena, const char *tensor_name);
// The first of `words` that is one of the name's parts, or NULL.
const char *part_among(Names words, const char *name);
