#include "codegen/plan/memory.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "ir/graph/remark.h"
#include "runtime/gemm_call.h"

enum {
  MOST_RESULTS_TRIED = 16,
  LONGEST_SHARING_LIFE = 512, // In launches. Many longer ones would make packing, and each call, take quadratic time.
  ALIGNMENT_AND_GAP = 2 * FP8C_WORKSPACE_ALIGNMENT
};

// A buffer's life in launches, and its place in memory for a typical batch.
typedef struct Interval {
  Buffer *buffer;
  double bytes, offset;
  double pressure;             // The most bytes that are live at some time when this is.
  int turn;                    // Aliases keep the order in which they were given their places.
  struct Interval *next_alias; // The buffers that borrow a result's memory form a list, which starts at that result.
} Interval;

typedef LIST(Interval *) Intervals;

static int compare(double a, double b) { return (a > b) - (a < b); }

// Each of these leaves equal intervals in the order of their buffers.
#define ORDER(name, difference)                                                                                        \
  static int name(const void *left, const void *right) {                                                               \
    const Interval *a = *(Interval *const *)left, *b = *(Interval *const *)right;                                      \
    int order = (difference);                                                                                          \
    return order ? order : (a > b) - (a < b);                                                                          \
  }
ORDER(earliest_first, a->buffer->first_launch - b->buffer->first_launch)
ORDER(largest_first, compare(b->bytes, a->bytes))
ORDER(highest_pressure_first,
      compare(b->pressure, a->pressure) ? compare(b->pressure, a->pressure) : compare(b->bytes, a->bytes))
ORDER(lowest_first, compare(a->offset, b->offset) ? compare(a->offset, b->offset) : a->turn - b->turn)

static void sort(Intervals intervals, int (*order)(const void *, const void *)) {
  if (intervals.count)
    qsort(intervals.items, (size_t)intervals.count, sizeof(Interval *), order);
}

#define EACH_LAUNCH(launch, buffer) for (int launch = (buffer)->first_launch; launch <= (buffer)->last_launch; launch++)

static void measure_pressure(const Plan *plan, Arena *arena, Intervals intervals) {
  double *live = NEW_ARRAY(arena, double, plan->launches.count);
  EACH (interval, intervals)
    EACH_LAUNCH (launch, (*interval)->buffer)
      live[launch] += (*interval)->bytes;
  EACH (interval, intervals)
    EACH_LAUNCH (launch, (*interval)->buffer)
      (*interval)->pressure = MAX((*interval)->pressure, live[launch]);
}

static uint64_t powers_of(const Buffer *buffer) { return buffer->rows.extent.powers + buffer->pitch.extent.powers; }
static bool is_proportional(Size size) { return !size.extent.powers || !(size.divisor || size.groups || size.plus); }

static int index_of(const Plan *plan, const Interval *interval) {
  return (int)((const PlannedBuffer *)interval->buffer - plan->buffers.items);
}

// Where in the result it would lie: above the earlier aliases that live at the same time. INFINITY if it cannot.
static double offset_in(const Interval *result, const Interval *alias) {
  const Buffer *buffer = alias->buffer;
  double offset = 0;
  for (const Interval *other = result->next_alias; other; other = other->next_alias)
    if (other->buffer->first_launch <= buffer->last_launch && buffer->first_launch <= other->buffer->last_launch)
      offset = MAX(offset, other->offset + other->bytes);
  bool fits_fewer_tokens =
      !powers_of(result->buffer) || (!offset && powers_of(result->buffer) == powers_of(buffer) &&
                                     is_proportional(buffer->rows) && is_proportional(buffer->pitch));
  return offset + alias->bytes <= result->bytes && fits_fewer_tokens ? offset : INFINITY;
}

typedef struct {
  const Plan *plan;
  Intervals results; // In the order in which they are written.
  int *written_by;   // By launch: how many of them, once it has run.
  int turns;
} Lender;

static void lend_result(Lender *lender, Interval *interval, double highest_offset) {
  const PlannedLaunch *launches = lender->plan->launches.items;
  Buffer *buffer = interval->buffer;
  int first = lender->written_by[buffer->last_launch], end = MIN(lender->results.count, first + MOST_RESULTS_TRIED);
  for (int i = first; i < end && buffer->space == SPACE_WORKSPACE && buffer->tensor == NO_TENSOR; i++) {
    Interval *result = lender->results.items[i];
    double offset = offset_in(result, interval);
    if (launches[result->buffer->first_launch].entry != launches[buffer->last_launch].entry || offset > highest_offset)
      continue;
    buffer->tensor = result->buffer->tensor;
    buffer->earlier_alias = result->next_alias ? index_of(lender->plan, result->next_alias) : NO_BUFFER;
    interval->offset = offset;
    interval->turn = lender->turns++;
    interval->next_alias = result->next_alias;
    result->next_alias = interval;
  }
}

// A result's memory is free until the result is written. It goes to the buffers that make the peak. Its start goes
// first, since what lies above another buffer is the first to outgrow it.
static void alias_results(const Plan *plan, Arena *arena, Intervals intervals, Intervals results) {
  if (!results.items)
    return;
  measure_pressure(plan, arena, intervals);
  sort(intervals, highest_pressure_first);
  sort(results, earliest_first);
  Lender lender = {plan, results, .written_by = NEW_ARRAY(arena, int, plan->launches.count)};
  for (int launch = 0, count = 0; launch < plan->launches.count; lender.written_by[launch++] = count)
    while (count < results.count && results.items[count]->buffer->first_launch <= launch)
      count++;
  EACH (interval, intervals)
    lend_result(&lender, *interval, 0);
  EACH (interval, intervals)
    lend_result(&lender, *interval, DBL_MAX);
}

// Each interval takes the lowest gap that is free for all of its life. An alias that outgrows its result will lie on
// top.
static void pack(const Plan *plan, Arena *arena, Intervals intervals) {
  Intervals *placed_at = NEW_ARRAY(arena, Intervals, plan->launches.count), neighbours = {0};
  sort(intervals, largest_first);
  EACH (item, intervals) {
    Interval *interval = *item;
    if (interval->buffer->tensor != NO_TENSOR) {
      interval->offset = INFINITY;
      continue;
    }
    neighbours.count = 0;
    EACH_LAUNCH (launch, interval->buffer) {
      EACH (other, placed_at[launch])
        if (launch == MAX(interval->buffer->first_launch, (*other)->buffer->first_launch))
          PUSH(arena, neighbours, *other);
      PUSH(arena, placed_at[launch], interval);
    }
    sort(neighbours, lowest_first);
    EACH (other, neighbours)
      if ((*other)->offset < interval->offset + interval->bytes)
        interval->offset = MAX(interval->offset, (*other)->offset + (*other)->bytes);
  }
  sort(intervals, lowest_first);
}

static void remark_on_sharing(const Graph *graph, Intervals packed) {
  double apart = 0, together = 0;
  EACH (interval, packed) {
    apart += (*interval)->bytes;
    together = isfinite((*interval)->offset) ? MAX(together, (*interval)->offset + (*interval)->bytes) : together;
  }
  if (together < apart)
    remark(graph, (Remark){REMARK_APPLIED, .pass = "reuse-buffers"},
           "%d buffers of %.1f MB in all need %.1f MB of workspace, for a typical batch", packed.count, apart / 1e6,
           together / 1e6);
}

void plan_memory(Plan *plan, bool reuse) {
  Arena scratch = arena_scratch(plan->graph->arena);
  Interval *interval = NEW_ARRAY(&scratch, Interval, plan->buffers.count);
  Intervals temporaries = {0}, results = {0};
  EACH (planned, plan->buffers) {
    Buffer *buffer = &planned->layout;
    const PlannedLaunch *launches = plan->launches.items;
    if (buffer->space == SPACE_WORKSPACE && launches[buffer->first_launch].entry != launches[buffer->last_launch].entry)
      buffer->space = launches[buffer->first_launch].entry == FP8C_PREPARE ? SPACE_PREPARED : SPACE_SAVED;
    if (buffer->space == SPACE_WORKSPACE &&
        (!reuse || buffer->last_launch - buffer->first_launch > LONGEST_SHARING_LIFE))
      buffer->space = SPACE_UNSHARED;
    *interval = (Interval){.buffer = buffer,
                           .bytes = size_estimate(buffer->rows) * size_estimate(buffer->pitch) * buffer->element_bytes};
    if (buffer->space == SPACE_WORKSPACE || buffer->space == SPACE_GEMM)
      PUSH(&scratch, temporaries, interval);
    else if (planned->is_result && buffer->first_launch != NO_LAUNCH)
      PUSH(&scratch, results, interval);
    interval++;
  }
  alias_results(plan, &scratch, temporaries, results);
  pack(plan, &scratch, temporaries);
  if (reuse)
    remark_on_sharing(plan->graph, temporaries);
  EACH (placed, temporaries)
    PUSH(plan->graph->arena, plan->offset_order, index_of(plan, *placed));
  arena_release(&scratch);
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
             ? (Monomial){(1 + (double)size.plus + (GROUP_ALIGNMENT * (double)size.groups - 1) / divisor) * multiple, 0}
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
