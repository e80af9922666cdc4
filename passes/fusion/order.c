#include "passes/fusion/order.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>

// Steps are sorted by the position that they are anchored to, then by their side of it, then as they were.
typedef enum { BEFORE, AT, AFTER } Side;

typedef struct {
  Step *step;
  int anchor;
  Side side;
} Place;

static int by_place(const void *left, const void *right) {
  const Place *a = left, *b = right;
  return a->anchor != b->anchor ? a->anchor - b->anchor
         : a->side != b->side   ? (int)a->side - (int)b->side
                                : a->step->position - b->step->position;
}

static Place *present_places(const Schedule *schedule, Arena *arena) {
  Place *places = NEW_ARRAY(arena, Place, schedule->steps.count);
  EACH (step, schedule->steps)
    places[(*step)->position] = (Place){*step, (*step)->position, AT};
  return places;
}

static void move_to(Schedule *schedule, Place *places) {
  qsort(places, (size_t)schedule->steps.count, sizeof *places, by_place);
  for (int position = 0; position < schedule->steps.count; position++)
    (schedule->steps.items[position] = places[position].step)->position = position;
}

// The step of the same phase that makes one of this step's operands, or NULL.
static const Step *source_of(const Schedule *schedule, const Step *step, const Node *read) {
  const Step *source = schedule->producer[read->id];
  return source && source->phase == step->phase ? source : NULL;
}

static bool only_rescales(const Step *step) {
  return !step->is_gemm && body_count_terms(&step->body, TERM_LOAD, SPAN_FULL) == 1;
}

static bool has_epilogue(const Step *step) { return step->body.products.count && !body_is_bare_gemm(&step->body); }

// A step whose results leave the phase runs soon, so that its operands die early: otherwise every weight gradient would
// wait for the end of backward. It only lets pass the GEMMs that were waiting for the same kernel or epilogue, whose
// operands can then alias its result. A GEMM counts as such a step if a last kernel only rescales its result.
static void hasten_results(Schedule *schedule, Arena *arena) {
  Place *places = present_places(schedule, arena);
  bool *has_reader = NEW_ARRAY(arena, bool, schedule->steps.count);
  int *last_gemm_after = NEW_ARRAY(arena, int, schedule->steps.count);
  int *first_kernel_reading = NEW_ARRAY(arena, int, schedule->steps.count);
  for (int position = schedule->steps.count - 1; position >= 0; position--) {
    const Step *step = schedule->steps.items[position];
    int latest = -1;
    EACH (read, step->reads) {
      const Step *source = source_of(schedule, step, *read);
      if (!source)
        continue;
      has_reader[source->position] |= !source->is_gemm || has_reader[position] || !only_rescales(step);
      latest = MAX(latest, source->position);
      if (!step->is_gemm)
        first_kernel_reading[source->position] = position;
      int *last = &last_gemm_after[source->position];
      if (step->is_gemm && has_reader[position] && !source->is_gemm)
        *last = MAX(*last, position);
      // An epilogue makes all of those operands at once, so nothing else should be live beside them for long.
      if (step->is_gemm && has_reader[position] && has_epilogue(source))
        *last = MAX(*last, MAX(position, first_kernel_reading[position]));
    }
    if (!has_reader[position] && latest >= 0)
      places[position] = (Place){places[position].step, latest, AFTER};
  }
  for (Place *place = places; place < places + schedule->steps.count; place++)
    for (int i = 0; place->side == AFTER && place->step->is_gemm && i < place->step->reads.count; i++) {
      const Step *source = source_of(schedule, place->step, place->step->reads.items[i]);
      place->anchor = MAX(place->anchor, source ? last_gemm_after[source->position] : 0);
    }
  move_to(schedule, places);
}

// A row for each choice is the most that a layer of experts holds. So a kernel that takes such rows from a GEMM, and
// whose results leave the phase, runs at once: ahead of the weights' gradients too.
static void hasten_last_readers(Schedule *schedule, Arena *arena) {
  Place *places = present_places(schedule, arena);
  bool *has_reader = NEW_ARRAY(arena, bool, schedule->steps.count);
  for (int position = schedule->steps.count - 1; position >= 0; position--) {
    Step *step = schedule->steps.items[position];
    const Step *latest = NULL;
    EACH (read, step->reads) {
      const Step *source = source_of(schedule, step, *read);
      if (source)
        has_reader[source->position] = true;
      if (source && (!latest || source->position > latest->position))
        latest = source;
    }
    if (!step->is_gemm && !has_reader[position] && latest && latest->is_gemm && latest->gemm.rows.routing)
      places[position] = (Place){step, latest->position, AFTER};
  }
  move_to(schedule, places);
}

// A kernel that waits for no GEMM, such as a weight's cast, could run at the very start. It runs just before it is
// needed.
static void delay_preparations(Schedule *schedule, Arena *arena) {
  Place *places = present_places(schedule, arena);
  bool *waits = NEW_ARRAY(arena, bool, schedule->steps.count);
  int *needed_at = NEW_ARRAY(arena, int, schedule->steps.count);
  EACH (step, schedule->steps) {
    needed_at[(*step)->position] = INT_MAX;
    waits[(*step)->position] = (*step)->is_gemm;
    EACH (read, (*step)->reads) {
      const Step *source = source_of(schedule, *step, *read);
      waits[(*step)->position] |= source && waits[source->position];
    }
  }
  for (int position = schedule->steps.count - 1; position >= 0; position--) {
    Place *place = &places[position];
    if (!waits[position] && needed_at[position] != INT_MAX)
      *place = (Place){place->step, needed_at[position], BEFORE};
    EACH (read, place->step->reads) {
      const Step *source = source_of(schedule, place->step, *read);
      if (source)
        needed_at[source->position] = MIN(needed_at[source->position], place->anchor);
    }
  }
  move_to(schedule, places);
}

// Whether each value that a step reads has been written by then.
static bool is_sound(const Schedule *schedule) {
  EACH (step, schedule->steps)
    EACH (read, (*step)->reads) {
      const Step *source = schedule->producer[(*read)->id];
      if (source && (source->position >= (*step)->position || schedule->boundaries.unread[(*read)->id] ||
                     !nodes_contain(source->roots, *read)))
        return false;
    }
  return true;
}

void order_steps(Schedule *schedule) {
  int count = 0;
  EACH (step, schedule->steps)
    if (*step) {
      (*step)->position = count;
      schedule->steps.items[count++] = *step;
    }
  schedule->steps.count = count;
  Arena scratch = arena_scratch(schedule->graph->arena);
  hasten_results(schedule, &scratch);
  hasten_results(schedule, &scratch); // Those last kernels now follow their GEMMs.
  hasten_last_readers(schedule, &scratch);
  delay_preparations(schedule, &scratch);
  arena_release(&scratch);
  assert(is_sound(schedule));
}
