// Reverse-mode differentiation. It only walks the graph and adds up contributions: each gradient is written in the IR.
#pragma once

#include "ir/syntax/elaborate.h"

typedef struct {
  Names differentiated; // Empty for every wide input that is neither const nor state.
  Names accumulated;
} GradientChoices;

// Adds an input `y.grad` for each output y, and an output `x.grad` for each differentiated input x.
// `library` has the ops' gradients.
bool autodiff(Elaborator *elaborator, const Module *library, const GradientChoices *choices);
// Gives the gradients of some sources from that of one result, and changes no port.
bool autodiff_part(Elaborator *elaborator, const Module *library, const Node *result, Node *gradient,
                   Node *const *sources, int count, Node **gradients);
