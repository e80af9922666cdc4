// The library that generated kernels are written against. Loops, indices, edges, barriers and inline PTX live here.
#pragma once

#include "blockwise.cuh"
#include "lookahead.cuh"
#include "maps.cuh"
#include "probes.cuh"
#include "shortcuts.cuh"
#include "sort.cuh"
#include "support.cuh"
#include "transpose.cuh"
