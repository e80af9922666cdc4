// NVRTC, for the compiler and for a model that opens on a GPU that it has no cubin for.
#pragma once

#include <nvrtc.h>

#include "runtime/library.h"

#define NVRTC_FUNCTIONS(X)                                                                                             \
  X(nvrtcVersion)                                                                                                      \
  X(nvrtcGetErrorString)                                                                                               \
  X(nvrtcCreateProgram)                                                                                                \
  X(nvrtcDestroyProgram)                                                                                               \
  X(nvrtcCompileProgram)                                                                                               \
  X(nvrtcGetProgramLogSize)                                                                                            \
  X(nvrtcGetProgramLog)                                                                                                \
  X(nvrtcGetCUBINSize)                                                                                                 \
  X(nvrtcGetCUBIN)                                                                                                     \
  X(nvrtcGetPTXSize)                                                                                                   \
  X(nvrtcGetPTX)

enum { MAX_HEADERS = 64 };

typedef struct {
  NVRTC_FUNCTIONS(LIBRARY_MEMBER)
  const Header *headers;
  int header_count;
} Jit;

typedef struct {
  const char *name, *source;
  int architecture;
  bool wants_ptx;
  // Results, from malloc. The log has ptxas's account of registers and spills.
  char *image, *log;
  size_t image_bytes;
} JitJob;

fp8c_status jit_open(Jit *jit, const Header *headers, int header_count);
// Jobs may run in parallel threads. A job must be released, even after a failure.
fp8c_status jit_compile(const Jit *jit, JitJob *job);
void jit_release(JitJob *job);
