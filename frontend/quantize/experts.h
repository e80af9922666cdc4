// Experts in the form that transformers loads. Those that have no such form in FP8 stay wide, and a note says why.
#pragma once

#include "frontend/quantize/choice.h"

// Revises what the filter chose for the experts, to suit the format.
bool experts_arrange(Context *context, Choices *choices);
