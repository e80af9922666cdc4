// Stored choices among cuBLASLt's candidates. A GEMM that has none takes the first.
#pragma once

#include "runtime/gemm_call.h"
#include "runtime/program.h"

enum { GEMM_KEY_BYTES = 320 };

// Everything that the list of candidates depends on. Tuning files hold this text, so it must not change.
const char *tuning_key(const GemmCall *gemm, const char *provider, char key[GEMM_KEY_BYTES]);
// Counts from 0.
int tuning_candidate(const Tuning *tunings, const GemmCall *gemm, const char *provider);
