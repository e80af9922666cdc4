// Tensors that outlive a call. Everything in a call reads the old value; an update takes effect at its end.
#pragma once

#include "ir/syntax/syntax.h"

// state_for(tensor, shape, name): f32 state that belongs to `tensor`, made on first use. The name is a list of words
// and tensors, joined with dots.
Native state_for;
// update(state, value)
Native state_update;
