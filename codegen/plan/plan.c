#include "codegen/plan/plan.h"

void traffic_add(Arena *arena, Traffic *traffic, Dim bytes) {
  EACH (term, *traffic)
    if (term->a.extent.powers == bytes.powers && !term->a.divisor) {
      term->a.extent.factor += bytes.factor;
      return;
    }
  if (bytes.factor)
    PUSH(arena, *traffic, (Product){size_of_dim(bytes), size_of_dim(dim_fixed(1))});
}
