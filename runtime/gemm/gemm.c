#include "runtime/gemm/gemm.h"

#include "runtime/gemm/generated.h"
#include "runtime/gemm/grouped.h"
#include "runtime/gemm/library.h"

static const char *key_of(const Run *run, const Launch *launch, const GemmCall *gemm, char key[GEMM_KEY_BYTES]) {
  bool has_epilogue = launch->tiled && launch->tiled->panels != NO_BUFFER;
  return tuning_key(gemm, has_epilogue ? launch->tiled->product_count : 0,
                    run->program->backend->gemm_provider(run->model->state), key);
}

static bool is_grouped(const Launch *launch) { return launch->tiled && launch->tiled->groups.experts; }

fp8c_status gemm_run(const Run *run, const Launch *launch) {
  if (is_grouped(launch))
    return gemm_run_grouped(run, launch);
  GemmCall gemm = gemm_call_from(run, launch->gemm);
  char key[GEMM_KEY_BYTES];
  int candidate = run->call->gemm_candidate > 0 ? run->call->gemm_candidate
                  : run->program->tunings ? tuning_candidate(run->program->tunings, key_of(run, launch, &gemm, key))
                                          : 0;
  gemm.candidate = candidate && candidate <= LIBRARY_CANDIDATES ? candidate - 1 : 0;
  if (launch->tiled)
    return gemm_run_generated(run, launch, &gemm, candidate);
  return gemm_run_on_library(run, gemm, run_address(run, launch->gemm->scratch));
}

void gemm_describe_launch(const Run *run, const Launch *launch, fp8c_launch *told, char key[GEMM_KEY_BYTES]) {
  if (launch->tiled && launch->tiled->is_guarded) // It seldom multiplies, so there is nothing to count or to tune.
    return;
  if (is_grouped(launch)) { // There is just one way to run it, so it has no key for tuning.
    told->flops = gemm_grouped_flops(run, launch);
    return;
  }
  GemmCall gemm = gemm_call_from(run, launch->gemm);
  told->flops = 2 * (double)gemm.rows * (double)gemm.columns * (double)gemm.inner *
                (launch->tiled ? launch->tiled->product_count : 1);
  told->gemm_key = key_of(run, launch, &gemm, key);
}
