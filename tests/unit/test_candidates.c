#include <cublasLt.h>

#include "runtime/cuda/candidates.h"
#include "runtime/fp8c.h"
#include "tests/unit/unit.h"

static const Traits suggestions[] = {{.failed = true},
                                     {.splits = 1, .tile = CUBLASLT_MATMUL_TILE_128x256},
                                     {.id = 66, .splits = 3, .tile = CUBLASLT_MATMUL_TILE_128x160},
                                     {.splits = 1, .tile = CUBLASLT_MATMUL_TILE_176x128}};
static const GemmCall large = {.a.type = FP8C_E4M3, .rows = 8192, .columns = 4096, .inner = 4096, .fast_accum = 1};

static void a_favoured_tile_goes_first_only_where_it_was_measured(void **state) {
  (void)state;
  GemmCall small = large;
  small.rows = 16;
  assert_int_equal(candidates_pick(&large, suggestions, 4, true), 3);
  assert_int_equal(candidates_pick(&large, suggestions, 4, false), 1);
  assert_int_equal(candidates_pick(&small, suggestions, 4, true), 1);
}

static void faulty_and_failed_suggestions_are_no_candidates(void **state) {
  (void)state;
  GemmCall call = large;
  call.candidate = 1;
  assert_int_equal(candidates_pick(&call, suggestions, 4, true), 1);
  call.candidate = 2;
  assert_int_equal(candidates_pick(&call, suggestions, 4, true), 3);
  assert_int_equal(candidates_pick(&call, suggestions, 1, true), -1);
  call.candidate = 0;
  call.inner = 3072;
  assert_int_equal(candidates_pick(&call, suggestions, 4, true), 2);
  call.b.pitch = 1 << 29;
  assert_int_equal(candidates_pick(&call, suggestions, 4, true), 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_favoured_tile_goes_first_only_where_it_was_measured),
                                     cmocka_unit_test(faulty_and_failed_suggestions_are_no_candidates)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
