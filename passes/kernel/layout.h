// Which part of its domain each thread block of a kernel holds.
#pragma once

#include "passes/kernel/builder.h"

// Refuses the body if its terms and writes need different layouts.
Layout layout_choose(Builder *builder);
