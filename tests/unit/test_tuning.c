#include "ir/tables/scale_format.h"
#include "runtime/gemm/tuning.h"
#include "tests/unit/unit.h"

static void a_choice_holds_only_for_its_own_gemm_and_gpu(void **state) {
  (void)state;
  const Tuning tunings[] = {{"e5m2 x e4m3 -> bf16, mnk 1 2 3, row scales, on this GPU", 4}, {0}};
  GemmCall gemm = {.a.type = FP8C_E5M2,
                   .b.type = FP8C_E4M3,
                   .result.type = FP8C_BF16,
                   .rows = 1,
                   .columns = 2,
                   .inner = 3,
                   .scales = SCALES_ROWS};
  char key[GEMM_KEY_BYTES];
  assert_int_equal(tuning_candidate(tunings, tuning_key(&gemm, 0, "this GPU", key)), 4);
  assert_int_equal(tuning_candidate(tunings, tuning_key(&gemm, 0, "another GPU", key)), 0);
  assert_int_equal(tuning_candidate(tunings, tuning_key(&gemm, 1, "this GPU", key)), 0);
  gemm.rows++;
  assert_int_equal(tuning_candidate(tunings, tuning_key(&gemm, 0, "this GPU", key)), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_choice_holds_only_for_its_own_gemm_and_gpu)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
