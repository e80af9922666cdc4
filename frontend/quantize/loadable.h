// Narrows the choice of weights, and picks the format, so that transformers loads the right values on any device.
#pragma once

#include "frontend/quantize/choice.h"

// With `gpu_only`, weights that end inside a block are no obstacle.
bool loadable_narrow(Context *context, bool gpu_only, Choices *choices);
