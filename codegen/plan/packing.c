#include "codegen/plan/packing.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/graph/remark.h"

enum { MOST_RESULTS_TRIED = 16, MOST_BATCHES = 4 };

// A buffer's life in launches, and its place in memory for one size of batch.
typedef struct Interval {
  const Buffer *buffer;
  double bytes, offset;
  int result;                  // The tensor whose memory it borrows, or NO_TENSOR.
  int placement;               // Its index in its packing.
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
  const Buffer *buffer = interval->buffer;
  int first = lender->written_by[buffer->last_launch], end = MIN(lender->results.count, first + MOST_RESULTS_TRIED);
  for (int i = first; i < end && buffer->space == SPACE_WORKSPACE && interval->result == NO_TENSOR; i++) {
    Interval *result = lender->results.items[i];
    double offset = offset_in(result, interval);
    if (launches[result->buffer->first_launch].entry != launches[buffer->last_launch].entry || offset > highest_offset)
      continue;
    interval->result = result->buffer->tensor;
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
    if (interval->result != NO_TENSOR) {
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

static bool has_packing(const Plan *plan, Packing packing) {
  EACH (known, plan->packings)
    if (known->count == packing.count &&
        !memcmp(known->placements, packing.placements, (size_t)packing.count * sizeof(Placement)))
      return true;
  return false;
}

static void add_packing(Plan *plan, Intervals packed, fp8c_entry entry) {
  LIST(Placement) placements = {0};
  EACH (item, packed) {
    Interval *interval = *item;
    if (plan->launches.items[interval->buffer->first_launch].entry != entry)
      continue;
    interval->placement = placements.count;
    PUSH(plan->graph->arena, placements,
         (Placement){index_of(plan, interval), interval->result,
                     interval->next_alias ? interval->next_alias->placement : -1});
  }
  Packing packing = {entry, placements.count, placements.items};
  if (packing.count && !has_packing(plan, packing))
    PUSH(plan->graph->arena, plan->packings, packing);
}

static double size_in_batches(Size size, int batches) {
  if (size.extent.powers && size.extent.factor <= INT64_MAX / batches)
    size.extent.factor *= batches;
  return size_estimate(size);
}

// For so many typical batches at once. Gives the temporary buffers, lowest first.
static Intervals pack_for(const Plan *plan, Arena *arena, int batches) {
  Interval *interval = NEW_ARRAY(arena, Interval, plan->buffers.count);
  Intervals temporaries = {0}, results = {0};
  EACH (planned, plan->buffers) {
    const Buffer *buffer = &planned->layout;
    double elements = size_in_batches(buffer->rows, batches) * size_in_batches(buffer->pitch, batches);
    *interval = (Interval){buffer, elements * buffer->element_bytes, .result = NO_TENSOR};
    if (buffer->space == SPACE_WORKSPACE || buffer->space == SPACE_GEMM)
      PUSH(arena, temporaries, interval);
    else if (planned->is_result && buffer->first_launch != NO_LAUNCH)
      PUSH(arena, results, interval);
    interval++;
  }
  alias_results(plan, arena, temporaries, results);
  pack(plan, arena, temporaries);
  return temporaries;
}

// In a larger batch, aliases outgrow the weights' gradients that they borrow, and pile up. So it has packings of its
// own.
void plan_packings(Plan *plan, bool remarks) {
  for (int batches = 1; batches <= MOST_BATCHES; batches *= 2) {
    Arena scratch = arena_scratch(plan->graph->arena);
    Intervals packed = pack_for(plan, &scratch, batches);
    for (fp8c_entry entry = FP8C_PREPARE; entry <= FP8C_BACKWARD; entry++)
      add_packing(plan, packed, entry);
    if (batches == 1) {
      EACH (interval, packed)
        plan->buffers.items[index_of(plan, *interval)].is_alias = (*interval)->result != NO_TENSOR;
      if (remarks)
        remark_on_sharing(plan->graph, packed);
    }
    arena_release(&scratch);
  }
}
