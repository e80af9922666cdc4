#include "ir/graph/shape.h"
#include "tests/unit/unit.h"

static void products_divide_by_their_factors(void **state) {
  (void)state;
  Dim b = dim_open(0), t = dim_open(15), tokens = dim_multiply(dim_multiply(b, t), dim_fixed(6)), quotient;
  assert_true(dim_divide(tokens, dim_multiply(t, dim_fixed(3)), &quotient));
  assert_true(dim_equal(quotient, dim_multiply(dim_fixed(2), b)));
  assert_false(dim_divide(b, t, &quotient));
  assert_false(dim_divide(tokens, dim_fixed(4), &quotient));
  assert_false(dim_divide(tokens, dim_fixed(0), &quotient));
  assert_int_equal(dim_evaluate(tokens, (int64_t[MAX_OPEN_NAMES]){[0] = 5, [15] = 7}), 210);
}

static void overflow_is_never_within_limits(void **state) {
  (void)state;
  Dim largest = dim_fixed(MAX_DIMENSION), power = dim_open(0);
  assert_true(shape_within_limits(&(Shape){1, {largest}}));
  assert_false(shape_within_limits(&(Shape){4, {dim_fixed(0), largest, largest, largest}}));
  for (int i = 0; i < 4; i++)
    power = dim_multiply(power, power);
  assert_false(shape_within_limits(&(Shape){1, {power}}));
}

static void different_open_names_never_unify(void **state) {
  (void)state;
  Shape by_m = {2, {dim_open(0), dim_fixed(1)}}, by_n = {2, {dim_open(1), dim_fixed(1)}}, row = {1, {dim_fixed(8)}},
        both;
  assert_false(shape_broadcast(&by_m, &by_n, &both));
  assert_true(shape_broadcast(&by_m, &row, &both));
  assert_true(shape_equal(&both, &(Shape){2, {dim_open(0), dim_fixed(8)}}));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(products_divide_by_their_factors),
                                     cmocka_unit_test(overflow_is_never_within_limits),
                                     cmocka_unit_test(different_open_names_never_unify)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
