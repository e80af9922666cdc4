#include "runtime/call/tuning.h"

#include <stdio.h>
#include <string.h>

#include "ir/tables/dtype.h"
#include "ir/tables/scale_format.h"

const char *tuning_key(const GemmCall *gemm, const char *provider, char key[GEMM_KEY_BYTES]) {
  bool names_scales = gemm->scales != SCALES_SCALAR;
  snprintf(key, GEMM_KEY_BYTES, "%s%s x %s%s -> %s, mnk %lld %lld %lld%s%s%s%s%s%s, on %s", dtypes[gemm->a.type].name,
           gemm->a.transposed ? "^T" : "", dtypes[gemm->b.type].name, gemm->b.transposed ? "^T" : "",
           dtypes[gemm->result.type].name, gemm->rows, gemm->columns, gemm->inner, names_scales ? ", " : "",
           names_scales ? scale_formats[gemm->scales].name : "", names_scales ? " scales" : "",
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
