// Where each tensor that a model reads is stored, among the command's input files and its state file.
#pragma once

#include "frontend/cli/options.h"
#include "frontend/files/stack.h"
#include "frontend/files/state_file.h"

// Fills `stored` and `stacks`, by tensor. A tensor that is put together from experts is its stack's `whole`.
// Refuses to go on if an output would replace a part of an input.
bool inputs_find(Context *context, const Options *options, const fp8c_descriptor *descriptor,
                 const StoredTensor **stored, Stack *stacks, StateFile *state);
