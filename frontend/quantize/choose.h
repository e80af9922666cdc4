// Which weights become FP8: the usual choice or the user's filter, narrowed to what loaders can read.
#pragma once

#include "frontend/files/checkpoint.h"
#include "frontend/quantize/choice.h"

// `model_types` is empty if the checkpoint has no config.json.
bool choose_weights(Context *context, const Options *options, const Checkpoint *source, Names model_types,
                    bool is_for_transformers, Choices *choices);
