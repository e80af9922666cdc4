#include "passes/gemm/tiling.h"

enum { HEIGHT = 128, NARROW = 128, WIDE = 256, MULTIPLIERS = 8, WARP = 32 };
enum { FEWEST_WIDE_TILES = 120 }; // About one for each multiprocessor.

bool tiling_suits(const Gemm *gemm) {
  const Node *result = gemm->result;
  return result->op == OP_SCALED_MATMUL && !node_bias(result) && !node_addend(result) && !dim_is(gemm->columns, 1);
}

bool tiling_has_main_loop(const Gemm *gemm) { return gemm->operands[GEMM_A].node->dtype != DTYPE_F32; }

// An f32 tile of that width would leave no room for the stages; a scale for each column and step, none for the sums.
static bool can_be_wide(const Gemm *gemm) {
  return gemm->result->dtype != DTYPE_F32 && gemm->scales != SCALES_1X128_BY_1X128;
}

const char *tiling_pair_obstacle(const Gemm *first, const Gemm *second) {
  const Node *a = first->result, *b = second->result;
  if (a->operands[GEMM_A] != b->operands[GEMM_A] || a->operands[GEMM_SCALE_A] != b->operands[GEMM_SCALE_A])
    return "its two GEMMs do not share their first operand";
  if (a->dtype != b->dtype || a->operands[GEMM_B]->dtype != b->operands[GEMM_B]->dtype ||
      first->scales != second->scales || a->attributes.fast_accum != b->attributes.fast_accum)
    return "its two GEMMs differ in their types, scales or accumulation";
  return can_be_wide(first) ? NULL : "two products of this type or with these scales do not fit in one tile";
}

bool tiling_can_slice(const Gemm *gemm, int64_t first, Dim columns) {
  const ScaleLayout *scales = scale_formats[gemm->scales].b;
  if (dim_equal(columns, gemm->columns))
    return true;
  return dim_is_fixed(columns) && (first | columns.factor) % GEMM_ALIGNMENT == 0 &&
         (!scales->depth || (scales->order == BY_ROWS && first % scales->rows == 0));
}

static Tiling tiling_of(int width, int helpers) { return (Tiling){width, helpers, (MULTIPLIERS + helpers + 1) * WARP}; }

// Its sums leave registers for only three helpers.
Tiling tiling_wide(void) { return tiling_of(WIDE, 3); }

// The column scales of 1x128 by 1x128 take the registers that four more helpers would need.
Tiling tiling_narrow(const Gemm *gemm, bool is_bare) {
  return tiling_of(NARROW, is_bare || gemm->scales == SCALES_1X128_BY_1X128 ? 3 : 7);
}

bool tiling_suits_wide(const Gemm *gemm) {
  return can_be_wide(gemm) && dim_estimate(gemm->columns) > NARROW &&
         dim_estimate(dim_over_experts(node_elements(gemm->result), gemm->result->experts)) >=
             FEWEST_WIDE_TILES * HEIGHT * WIDE;
}

int tiling_stages(const Gemm *gemm, Tiling tiling, int bytes_for_each_helper, int *shared_bytes) {
  enum { SHARED_MEMORY = 227 << 10, DEPTH = 128, ROW_PADDING = 8, BARRIERS_AND_NOTES = 256 };
  int stage = (HEIGHT + tiling.width) * (DEPTH + (int)sizeof(float));
  int rest = HEIGHT * (tiling.width + ROW_PADDING) * dtypes[gemm->result->dtype].bytes + BARRIERS_AND_NOTES +
             tiling.helpers * bytes_for_each_helper;
  int stages = (SHARED_MEMORY - rest) / stage;
  *shared_bytes = stages * stage + rest;
  return stages;
}

// The rates are those of docs/studies.md.
double tiling_microseconds(const Gemm *gemm, Tiling tiling, double results) {
  double teraflops = gemm->fast_accum ? 1390 : gemm->scales == SCALES_1X128_BY_1X128 ? 900 : 1280;
  if (tiling.width == NARROW && can_be_wide(gemm))
    teraflops *= 0.93;
  return 2 * results * dtypes[gemm->operands[GEMM_A].node->dtype].bytes * dim_estimate(gemm->inner) / (1e6 * teraflops);
}
