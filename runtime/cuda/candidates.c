#include "runtime/cuda/candidates.h"

#include <cublasLt.h>

#include "ir/tables/dtype.h"
#include "ir/tables/scale_format.h"

enum { FAULTY_ALGORITHM = 66, MANY_RESULTS = 1 << 23 };

static bool has_vast_rows(const GemmMatrix *matrix) { return matrix->pitch * dtypes[matrix->type].bytes > INT32_MAX; }

// One algorithm can give wrong results: until CUDA 13.4 if its splits do not divide K, and until 13.2 on rows of 2 GiB.
static bool is_usable(const GemmCall *call, Traits traits) {
  bool meets_fault = (traits.splits > 1 && call->inner % traits.splits) || has_vast_rows(&call->a) ||
                     has_vast_rows(&call->b) || has_vast_rows(&call->result);
  return !traits.failed && !(traits.id == FAULTY_ALGORITHM && meets_fault);
}

// On Hopper, for a large FP8 result with scalar scales, cuBLASLt's first suggestion is often not its fastest
// (docs/studies.md). The more, the better; other tiles get 0, and keep their order.
static int favour(const GemmCall *call, Traits traits) {
  bool adds = call->addend.data;
  if (!dtype_is_fp8((DType)call->a.type) || call->scales != SCALES_SCALAR || call->rows * call->columns < MANY_RESULTS)
    return 0;
  switch (traits.tile) {
  case CUBLASLT_MATMUL_TILE_128x160: return call->fast_accum ? 4 : 0;
  case CUBLASLT_MATMUL_TILE_176x128: return call->fast_accum && !adds ? 3 : 0;
  case CUBLASLT_MATMUL_TILE_168x128: return call->fast_accum && !adds ? 2 : 0;
  case CUBLASLT_MATMUL_TILE_128x128: return call->fast_accum != adds;
  default: return 0;
  }
}

int candidates_pick(const GemmCall *call, const Traits *suggestions, int count, bool ranks_tiles) {
  int first = -1;
  for (int i = 0; i < count; i++)
    if (is_usable(call, suggestions[i]) &&
        (first < 0 || (ranks_tiles && favour(call, suggestions[i]) > favour(call, suggestions[first]))))
      first = i;
  for (int i = 0, candidate = 0; i < count; i++)
    if (i != first && is_usable(call, suggestions[i]) && ++candidate == call->candidate)
      return i;
  return first;
}
