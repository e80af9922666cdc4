#include "codegen/plan/plan.h"

#include <math.h>

Size size_padded(Dim dim, bool padded) {
  Size size = size_of_dim(dim);
  size.divisor = size.multiple = padded ? GEMM_ALIGNMENT : 0;
  return size;
}

double size_estimate(Size size) {
  double value = dim_estimate((Dim){size.extent.factor, size.extent.powers});
  value = ceil(value / (double)MAX(size.divisor, 1)) * (double)MAX(size.multiple, 1);
  return size.most ? MIN(value, (double)size.most) : value;
}

void traffic_add(Arena *arena, Traffic *traffic, Dim bytes) {
  EACH (term, *traffic)
    if (term->a.extent.powers == bytes.powers && !term->a.divisor) {
      term->a.extent.factor += bytes.factor;
      return;
    }
  if (bytes.factor)
    PUSH(arena, *traffic, (Product){size_of_dim(bytes), size_of_dim(dim_fixed(1))});
}
