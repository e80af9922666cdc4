// Builds the Body that makes some roots over a domain, or says why no kernel can.
#pragma once

#include "passes/kernel/body.h"

// It multiplies out `gemms` for itself, and loads the results of any others.
Body body_build(Boundaries *boundaries, Arena *arena, NodeList roots, NodeList gemms, Domain domain);
