#include "runtime/gemm/form.h"

#include "ir/tables/scale_format.h"

enum { MULTIPROCESSORS = 132, NARROW = 128, BAND = 8, MOST_SPLITS = 16, FEW_TOKENS = TILE_HEIGHT };

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

static int64_t at_least_one(int64_t count) { return count > 1 ? count : 1; }

// In microseconds on an H100. Joining has a fixed latency, and then one block reads all of a tile's parts.
static double split_cost(const GemmCall *gemm, int splits) {
  double step = 0.3, rows = (double)(gemm->rows < TILE_HEIGHT ? gemm->rows : TILE_HEIGHT);
  double joining = splits > 1 ? 4 + (splits + 1) * rows * NARROW * sizeof(float) / 80e3 : 0;
  return (double)divide_up(divide_up(gemm->inner, TILE_DEPTH), splits) * step + joining;
}

// Splitting sets the order of the sums. It counts narrow tiles of the whole GEMM, whatever the kernel's own are, so
// that fusing an epilogue does not change that order.
static int choose_splits(const GemmCall *gemm, int64_t narrow_tiles) {
  int best = 1;
  for (int splits = 2; splits <= MOST_SPLITS && splits * narrow_tiles <= MULTIPROCESSORS; splits++)
    if (split_cost(gemm, splits) < split_cost(gemm, best))
      best = splits;
  return best;
}

// The share of the multiprocessors' turns in which they have a tile.
static double busy_share(int64_t tiles) {
  return (double)tiles / (double)(divide_up(tiles, MULTIPROCESSORS) * MULTIPROCESSORS);
}

// The limits are from docs/studies.md.
static bool library_is_faster(const GemmCall *gemm, const TiledPlan *plan, int tile_width, int64_t tiles) {
  if (gemm->rows <= FEW_TOKENS)
    return false;
  // cuBLASLt has tiles of many sizes, so it fills the GPU where these do not.
  if (plan->panels != NO_BUFFER)
    return busy_share(tiles) < 0.65;
  if (tile_width == NARROW || tiles <= MULTIPROCESSORS || busy_share(tiles) < 0.9)
    return true;
  if (gemm->scale_depth)
    return false;
  if (gemm->scales == SCALES_SCALAR && gemm->result.pitch % 16) // Its rows do not start on sectors of memory.
    return true;
  bool is_huge = tiles > (gemm->fast_accum ? 12 : 16) * (int64_t)MULTIPROCESSORS;
  if (gemm->fast_accum)
    return is_huge || (gemm->scales == SCALES_SCALAR && gemm->inner < 4096);
  return is_huge && gemm->inner > 2048;
}

static int64_t tiles_across(const GemmCall *gemm, int columns_in_tile) {
  return at_least_one(divide_up(gemm->columns, columns_in_tile));
}

static int choose_width(const GemmCall *gemm, const TiledPlan *plan, int64_t down) {
  if (plan->narrow_kernel == NO_KERNEL)
    return plan->tile_width;
  double wide = busy_share(down * tiles_across(gemm, plan->tile_width));
  return down == 1 || 0.9 * busy_share(down * tiles_across(gemm, NARROW)) > wide ? NARROW : plan->tile_width;
}

GemmForm gemm_form_choose(const GemmCall *gemm, const TiledPlan *plan, int64_t whole_columns) {
  int64_t down = at_least_one(divide_up(gemm->rows, TILE_HEIGHT));
  int width = choose_width(gemm, plan, down);
  int64_t across = tiles_across(gemm, width / plan->product_count);
  GemmForm form = {.tile_width = width, (int)down, (int)across, .cluster = 1, .band = 2 * BAND};
  form.splits = choose_splits(gemm, down * at_least_one(divide_up(whole_columns, NARROW)));
  form.prefers_library = form.splits == 1 && library_is_faster(gemm, plan, width, down * across);
  // With an odd number of rows of tiles, pairs leave a block idle in the last. That must not cost another turn.
  if (form.splits == 1 && down > 1 &&
      divide_up((down + down % 2) * across, MULTIPROCESSORS) == divide_up(down * across, MULTIPROCESSORS)) {
    form.cluster = 2;
    form.band = BAND;
  }
  form.prefetches = gemm->rows <= FEW_TOKENS && !plan->is_guarded ? 2 : 0;
  return form;
}

// Pairs round each expert's rows up to two tiles, which only many rows can pay for.
GemmForm gemm_form_choose_grouped(const GemmCall *gemm, const TiledPlan *plan, int64_t slots) {
  enum { ROWS_WORTH_PAIRING = 16 * TILE_HEIGHT };
  const GroupPlan *groups = &plan->groups;
  bool by_rows = groups->grouping == GROUPED_ROWS;
  int64_t visited = groups->visits_all || slots > groups->experts ? groups->experts : slots;
  int64_t down = at_least_one(divide_up(gemm->rows, TILE_HEIGHT));
  int cluster = (by_rows ? slots / groups->experts >= ROWS_WORTH_PAIRING : down % 2 == 0) ? 2 : 1;
  int64_t all_down = by_rows ? at_least_one(slots / TILE_HEIGHT + visited * cluster) : down * groups->experts;
  int width = choose_width(gemm, plan, all_down);
  int64_t across = tiles_across(gemm, width / plan->product_count);
  return (GemmForm){
      .tile_width = width, (int)down, (int)across, all_down * across, cluster, 2 * BAND / cluster, .splits = 1};
}

unsigned gemm_form_blocks(const GemmForm *form, int multiprocessors) {
  int64_t clusters = divide_up(form->tiles_down, form->cluster) * form->tiles_across * form->splits;
  int64_t turns = form->splits > 1 ? 1 : divide_up(clusters, at_least_one(multiprocessors / form->cluster));
  return (unsigned)(divide_up(clusters, turns) * form->cluster);
}

unsigned gemm_form_grouped_blocks(const GemmForm *form, int multiprocessors) {
  int64_t clusters = divide_up(form->most_tiles, form->cluster),
          at_once = at_least_one(multiprocessors / form->cluster);
  return (unsigned)((clusters < at_once ? clusters : at_once) * form->cluster);
}

int gemm_form_kernel(const GemmForm *form, const Launch *launch) {
  return form->tile_width == launch->tiled->tile_width ? launch->kernel : launch->tiled->narrow_kernel;
}

TiledCall gemm_form_call(const GemmForm *form) {
  return (TiledCall){.tiles_down = form->tiles_down,
                     .tiles_across = form->tiles_across,
                     .cluster = form->cluster,
                     .band = form->band,
                     .splits = form->splits,
                     .prefetches = form->prefetches};
}

bool gemm_form_can_count(int64_t rows, int64_t columns, int64_t inner_bytes) {
  const int64_t largest = INT32_MAX - 4 * TILE_HEIGHT;
  return rows <= largest && columns <= largest && inner_bytes <= largest;
}
