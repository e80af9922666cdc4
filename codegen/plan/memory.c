#include "codegen/plan/memory.h"

#include <math.h>

#include "codegen/plan/packing.h"

enum {
  LONGEST_SHARING_LIFE = 512, // In launches. Many longer ones would make packing, and each call, take quadratic time.
  ALIGNMENT_AND_GAP = 2 * FP8C_WORKSPACE_ALIGNMENT
};

void plan_memory(Plan *plan, bool reuse) {
  const PlannedLaunch *launches = plan->launches.items;
  EACH (planned, plan->buffers) {
    Buffer *buffer = &planned->layout;
    if (buffer->space == SPACE_WORKSPACE && launches[buffer->first_launch].entry != launches[buffer->last_launch].entry)
      buffer->space = launches[buffer->first_launch].entry == FP8C_PREPARE ? SPACE_PREPARED : SPACE_SAVED;
    if (buffer->space == SPACE_WORKSPACE &&
        (!reuse || buffer->last_launch - buffer->first_launch > LONGEST_SHARING_LIFE))
      buffer->space = SPACE_UNSHARED;
  }
  plan_packings(plan, reuse);
}

typedef struct {
  double factor;
  uint64_t powers;
} Monomial;

// A size is at most its extent, scaled, plus the slack of rounding up and of what is added.
static Monomial part_of(Size size, bool slack) {
  double multiple = (double)MAX(size.multiple, 1), divisor = (double)MAX(size.divisor, 1);
  if (!size.extent.powers)
    return (Monomial){slack ? 0 : size_estimate(size), 0};
  return slack
             ? (Monomial){(1 + (double)size.plus + ((double)size.room * (double)size.groups - 1) / divisor) * multiple,
                          0}
             : (Monomial){(double)size.extent.factor * multiple / divisor, size.extent.powers};
}

Traffic plan_saved_bound(const Plan *plan) {
  Arena *arena = plan->graph->arena;
  Traffic bound = {0};
  EACH (planned, plan->buffers) {
    const Buffer *buffer = &planned->layout;
    if (buffer->space != SPACE_SAVED)
      continue;
    traffic_add(arena, &bound, dim_fixed(ALIGNMENT_AND_GAP));
    for (int slack = 0; slack < 4; slack++) {
      Monomial rows = part_of(buffer->rows, slack & 1), pitch = part_of(buffer->pitch, slack & 2);
      traffic_add(arena, &bound,
                  (Dim){(int64_t)ceil(rows.factor * pitch.factor * buffer->element_bytes),
                        .powers = rows.powers + pitch.powers});
    }
  }
  return bound;
}
