// Runs a kernel's blocks on the host, one after another, with each block's threads as fibers.
#pragma once

#include "runtime/error.h"

typedef struct Fibers Fibers;

Fibers *fibers_new(void); // NULL if memory is short.
void fibers_free(Fibers *fibers);
fp8c_status fibers_launch(Fibers *fibers, const Kernel *kernel, unsigned blocks, void **arguments);
