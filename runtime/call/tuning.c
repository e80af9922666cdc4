#include "runtime/call/tuning.h"

#include <stdio.h>
#include <string.h>

const char *tuning_key(const GemmCall *gemm, const char *provider, char key[GEMM_KEY_BYTES]) {
  static const char *const types[] = {"f32", "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"};
  static const char *const scales[] = {"", ", row scales", ", 1x128 by 1x128 scales", ", 1x128 by 128x128 scales"};
  snprintf(key, GEMM_KEY_BYTES, "%s%s x %s%s -> %s, mnk %lld %lld %lld%s%s%s%s, on %s", types[gemm->a.type],
           gemm->a.transposed ? "^T" : "", types[gemm->b.type], gemm->b.transposed ? "^T" : "",
           types[gemm->result.type], gemm->rows, gemm->columns, gemm->inner, scales[gemm->scales],
           gemm->fast_accum ? ", fast" : "", gemm->bias.data ? ", bias" : "", gemm->addend.data ? ", addend" : "",
           provider);
  return key;
}

int tuning_candidate(const Tuning *tunings, const GemmCall *gemm, const char *provider) {
  char key[GEMM_KEY_BYTES];
  if (!tunings)
    return 0;
  tuning_key(gemm, provider, key);
  while (tunings->gemm_key && strcmp(tunings->gemm_key, key) != 0)
    tunings++;
  return tunings->gemm_key ? tunings->candidate - 1 : 0;
}
