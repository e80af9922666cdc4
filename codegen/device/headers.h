// The headers that kernels include, embedded in the compiler.
#pragma once

#include "runtime/program.h"

extern const Header device_headers[];
extern const int device_header_count;
