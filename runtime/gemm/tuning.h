// Stored choices among the ways to run a GEMM.
#pragma once

#include "runtime/gemm_call.h"
#include "runtime/program.h"

enum { GEMM_KEY_BYTES = 320 };

// Everything that the list of candidates depends on. Tuning files hold this text, so it must not change.
// `fused` is how many such products share an epilogue; 0 if there is none.
const char *tuning_key(const GemmCall *gemm, int fused, const char *provider, char key[GEMM_KEY_BYTES]);
// As in fp8c_call; 0 if no choice is stored.
int tuning_candidate(const Tuning *tunings, const char *key);
