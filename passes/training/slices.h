// The gradients of a tensor's slices, laid side by side. Padding each with zeros and adding them up gives the same
// values, but costs the slices times the tensor.
#pragma once

#include "ir/typecheck/checks.h"

typedef struct {
  const Node *slice;
  Node *gradient;
} SliceGradient;

// In order along their axis. No two overlap.
typedef LIST(SliceGradient) SliceGradients;

// False if the slice is along another axis than those in the list, or overlaps one.
bool slices_insert(Arena *arena, SliceGradients *slices, SliceGradient added);
// The whole tensor's gradient, with zeros where no slice is. NULL after an error.
Node *slices_join(const Site *site, SliceGradients slices);
