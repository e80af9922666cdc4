// The reference conversions against NVIDIA's own, and against the corners that the manual names.
#include <cuda_fp8.h>
#include <math.h>
#include <string.h>

#include "ir/tables/codec.h"
#include "tests/unit/unit.h"

static void expect_nvidias_code(float value, DType dtype, bool saturate) {
  uint32_t theirs =
      __nv_cvt_float_to_fp8(value, saturate ? __NV_SATFINITE : __NV_NOSAT, dtype == DTYPE_E4M3 ? __NV_E4M3 : __NV_E5M2);
  uint32_t ours = dtype_encode(dtype, value, saturate);
  if (!isnan(dtype_decode(dtype, ours)) || !isnan(dtype_decode(dtype, theirs)))
    assert_int_equal(ours, theirs);
}

// Every bf16 value and its two f32 neighbours: that covers both sides of every tie.
static void fp8_matches_cuda(void **state) {
  (void)state;
  for (uint32_t high = 0; high <= UINT16_MAX; high++)
    for (uint32_t bits = (high << 16) - 1; bits != (high << 16) + 2; bits++)
      for (int mode = 0; mode < 4; mode++) {
        float value;
        memcpy(&value, &bits, sizeof value);
        expect_nvidias_code(value, mode / 2 ? DTYPE_E4M3 : DTYPE_E5M2, mode % 2);
      }
}

static void every_code_survives_decoding(void **state) {
  (void)state;
  for (DType dtype = DTYPE_F16; dtype <= DTYPE_E5M2FNUZ; dtype++)
    for (uint32_t code = 0; code < 1U << 8 * dtypes[dtype].bytes; code++)
      if (!isnan(dtype_decode(dtype, code)))
        assert_int_equal(dtype_encode(dtype, dtype_decode(dtype, code), false), code);
}

static void corners(void **state) {
  (void)state;
  assert_true(dtype_round(DTYPE_E4M3, 1.0625F + 0x1p-13F, true) == 1.125F);
  assert_true(dtype_round(DTYPE_E4M3, 464, false) == 448);
  assert_true(isnan(dtype_round(DTYPE_E4M3FNUZ, 248, false)));
  assert_true(dtype_round(DTYPE_E4M3FNUZ, -INFINITY, true) == -240);
  assert_true(isinf(dtype_round(DTYPE_F16, 65520, true)));
  assert_int_equal(dtype_encode(DTYPE_E5M2FNUZ, -0.0F, true), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(fp8_matches_cuda), cmocka_unit_test(every_code_survives_decoding),
                                     cmocka_unit_test(corners)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
