#include "codegen/emit/sizes.h"

#include <math.h>

#include "passes/gemm/gemm.h"
#include "runtime/gemm_call.h"

Size size_of_dim(Dim dim) {
  Dim whole = dim_over_routing(dim);
  Size size = {.extent = {whole.factor, whole.powers}};
  if (dim.routing) {
    size.groups = dim.factor * dim.routing->experts;
    size.room = GROUP_ALIGNMENT;
  }
  return size;
}

Size size_padded(Dim dim, bool padded) {
  Size size = size_of_dim(dim);
  size.divisor = size.multiple = padded ? GEMM_ALIGNMENT : 0;
  return size;
}

Size size_times(Size size, int64_t factor) {
  size.multiple = MAX(size.multiple, 1) * factor;
  size.least *= factor;
  size.most *= factor;
  return size;
}

Size blocks_for(Dim extent, int per_block) {
  Size size = size_of_dim(extent);
  size.divisor = per_block;
  size.least = 1;
  return size;
}

double size_estimate(Size size) {
  double value = dim_estimate((Dim){size.extent.factor, .powers = size.extent.powers});
  value += (double)size.room * MIN(value, (double)size.groups);
  value = (ceil(value / (double)MAX(size.divisor, 1)) + (double)size.plus) * (double)MAX(size.multiple, 1);
  value = MAX(value, (double)size.least);
  return size.most ? MIN(value, (double)size.most) : value;
}
