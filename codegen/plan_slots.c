// Sizes depend on the open dimensions, so offsets cannot be fixed here. Buffers get slots, and the runtime lays those
// out.
#include "codegen/plan.h"

#include <math.h>

typedef struct {
  double bytes;
  uint64_t powers;
  int busy_until;
} Slot;

static uint64_t powers_of(const Buffer *buffer) { return buffer->rows.extent.powers + buffer->pitch.extent.powers; }

static double estimate(Size size) {
  double value = dim_estimate((Dim){size.extent.factor, size.extent.powers});
  value = ceil(value / (double)MAX(size.divisor, 1)) * (double)MAX(size.multiple, 1);
  return size.most ? MIN(value, (double)size.most) : value;
}

// How badly a slot fits. Growing is worse than leaving room, and sizes that scale differently fit by luck alone.
static double misfit(const Slot *slot, const Slot *wanted) {
  double difference = wanted->bytes > slot->bytes ? 2 * (wanted->bytes - slot->bytes) : slot->bytes - wanted->bytes;
  return difference + (slot->powers != wanted->powers ? wanted->bytes : 0);
}

static fp8c_entry entry_at(const Plan *plan, int launch) { return plan->launches.items[launch].entry; }

void plan_assign_slots(Plan *plan, bool reuse) {
  Arena scratch = arena_scratch(plan->graph->arena);
  int accumulators[FP8C_BACKWARD + 1] = {0};
  EACH (buffer, plan->buffers)
    if (buffer->accumulates) {
      buffer->layout.slot = accumulators[entry_at(plan, buffer->first_launch)]++;
      plan->accumulator_slots = MAX(plan->accumulator_slots, buffer->layout.slot + 1);
    } else if (buffer->layout.space == SPACE_WORKSPACE &&
               entry_at(plan, buffer->first_launch) != entry_at(plan, buffer->last_launch)) {
      buffer->layout.space = SPACE_SAVED;
    }
  LIST(Slot) slots = {0};
  EACH (buffer, plan->buffers) { // They are in order of first use.
    Buffer *layout = &buffer->layout;
    if (layout->space != SPACE_WORKSPACE || buffer->accumulates)
      continue;
    Slot wanted = {estimate(layout->rows) * estimate(layout->pitch) * layout->element_bytes, powers_of(layout),
                   buffer->last_launch};
    Slot *best = NULL;
    for (int i = 0; reuse && i < slots.count; i++) {
      Slot *slot = &slots.items[i];
      if (slot->busy_until < buffer->first_launch && (!best || misfit(slot, &wanted) < misfit(best, &wanted)))
        best = slot;
    }
    if (best)
      *best = (Slot){MAX(best->bytes, wanted.bytes), best->bytes > wanted.bytes ? best->powers : wanted.powers,
                     wanted.busy_until};
    else
      PUSH(&scratch, slots, wanted);
    layout->slot = plan->accumulator_slots + (best ? (int)(best - slots.items) : slots.count - 1);
  }
  plan->slot_count = plan->accumulator_slots + slots.count;
  EACH (buffer, plan->buffers)
    if (buffer->layout.space == SPACE_SAVED) {
      buffer->layout.slot = plan->slot_count++;
      plan->saved_slots++;
    }
  arena_release(&scratch);
}
