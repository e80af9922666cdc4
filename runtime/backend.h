// What differs between a GPU and the cpu target. Everything above this table is the same code for both.
#pragma once

#include "runtime/gemm_call.h"
#include "runtime/program.h"

typedef struct Backend {
  bool needs_gemm_scratch;
  bool checks_workspace;                                                 // See poison.h.
  fp8c_status (*open)(const Program *program, int device, void **state); // Sets *state, for close, even if it fails.
  void (*close)(void *state);
  const char *(*gemm_provider)(void *state); // Names the GPU and library, since a tuning holds only for those.
  // These two come before and after a call's launches.
  fp8c_status (*enter)(void *state);
  void (*leave)(void *state);
  fp8c_status (*launch)(void *state, int kernel, unsigned blocks, void **arguments, void *stream);
  fp8c_status (*gemm)(void *state, const GemmCall *call, void *workspace, void *stream, bool *refused);
} Backend;
