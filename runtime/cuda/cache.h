// A disk cache in front of NVRTC. It is only ever a shortcut: a missing, corrupt or read-only one means compiling
// again. It lies in $FP8C_CACHE, else $XDG_CACHE_HOME/fp8c, else ~/.cache/fp8c. An empty FP8C_CACHE turns it off.
#pragma once

#include "runtime/cuda/jit.h"

// As jit_compile, for cubins. A hit leaves the log NULL.
fp8c_status cache_compile(const Jit *jit, JitJob *job);
