#include "runtime/gemm/tuning.h"

#include <stdio.h>
#include <string.h>

#include "ir/tables/dtype.h"
#include "ir/tables/scale_format.h"

const char *tuning_key(const GemmCall *gemm, int fused, const char *provider, char key[GEMM_KEY_BYTES]) {
  bool names_scales = gemm->scales != SCALES_SCALAR;
  snprintf(key, GEMM_KEY_BYTES, "%s%s x %s%s -> %s, mnk %lld %lld %lld%s%s%s%s%s%s%s, on %s", dtypes[gemm->a.type].name,
           gemm->a.transposed ? "^T" : "", dtypes[gemm->b.type].name, gemm->b.transposed ? "^T" : "",
           dtypes[gemm->result.type].name, gemm->rows, gemm->columns, gemm->inner, names_scales ? ", " : "",
           names_scales ? scale_formats[gemm->scales].name : "", names_scales ? " scales" : "",
           gemm->fast_accum ? ", fast" : "", gemm->bias.data ? ", bias" : "", gemm->addend.data ? ", addend" : "",
           fused > 1 ? ", twice, with an epilogue"
           : fused   ? ", with an epilogue"
                     : "",
           provider);
  return key;
}

int tuning_candidate(const Tuning *tunings, const char *key) {
  while (tunings->gemm_key && strcmp(tunings->gemm_key, key) != 0)
    tunings++;
  return tunings->candidate;
}
