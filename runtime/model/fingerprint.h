// Tells whether a program's header was written for a model.
#pragma once

#include "runtime/program.h"

// Users' headers hold this number, so it must not change.
uint64_t descriptor_fingerprint(const fp8c_descriptor *descriptor);
