#include "runtime/cuda/jit.h"

#include <assert.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/tables/target.h"

// NVRTC asks the loader for these by name. From a wheel, it finds them only if they are loaded already.
static void load_builtins(const Jit *jit, const Library *nvrtc) {
  char folder[PATH_MAX], path[PATH_MAX];
  int major, minor;
  if (!dlinfo(nvrtc->handle, RTLD_DI_ORIGIN, folder) && jit->nvrtcVersion(&major, &minor) == NVRTC_SUCCESS &&
      snprintf(path, sizeof path, "%s/libnvrtc-builtins.so.%d.%d", folder, major, minor) < (int)sizeof path)
    dlopen(path, RTLD_NOW);
}

fp8c_status jit_open(Jit *jit, const Header *headers, int header_count) {
  assert(header_count <= MAX_HEADERS);
  *jit = (Jit){.headers = headers, .header_count = header_count};
  Library library = {"libnvrtc.so.13",
                     "install CUDA 13 or the nvidia-cuda-nvrtc wheel, and set CUDA_HOME to its folder", NULL};
  fp8c_status status = library_open(&library);
#define X(name) status = status ? status : library_symbol(&library, #name, &jit->name);
  NVRTC_FUNCTIONS(X)
#undef X
  if (!status)
    load_builtins(jit, &library);
  return status;
}

typedef nvrtcResult GetSize(nvrtcProgram, size_t *);
typedef nvrtcResult GetBytes(nvrtcProgram, char *);

static char *fetch(nvrtcProgram program, GetSize *get_size, GetBytes *get_bytes, size_t *size) {
  char *bytes = get_size(program, size) == NVRTC_SUCCESS ? calloc(*size + 1, 1) : NULL;
  if (bytes && get_bytes(program, bytes) == NVRTC_SUCCESS)
    return bytes;
  free(bytes);
  return NULL;
}

fp8c_status jit_compile(const Jit *jit, JitJob *job) {
  const char *names[MAX_HEADERS], *texts[MAX_HEADERS];
  for (int i = 0; i < jit->header_count; i++) {
    names[i] = jit->headers[i].name;
    texts[i] = jit->headers[i].text;
  }
  char target[32];
  snprintf(target, sizeof target, "-arch=sm_%d%s", job->architecture,
           target_for(job->architecture).capabilities & WGMMA ? "a" : "");
  // NVRTC's own cache would start the driver, and compiling must need no GPU.
  const char *options[] = {target,
                           "-std=c++17",
                           "--minimal",
                           "--fmad=false",
                           "--no-cache",
                           "--modify-stack-limit=false",
                           "-default-device",
                           "-Xptxas=-v",
                           "-lineinfo"};
  bool names_lines = strstr(job->source, "#line "); // Only then does the last option apply.
  nvrtcProgram program;
  nvrtcResult result = jit->nvrtcCreateProgram(&program, job->source, job->name, jit->header_count, texts, names);
  if (result != NVRTC_SUCCESS)
    return runtime_fail(FP8C_FAILED, "NVRTC failed: %s", jit->nvrtcGetErrorString(result));
  result = jit->nvrtcCompileProgram(program, (int)(sizeof options / sizeof *options) - !names_lines, options);
  size_t log_bytes;
  job->log = fetch(program, jit->nvrtcGetProgramLogSize, jit->nvrtcGetProgramLog, &log_bytes);
  if (result == NVRTC_SUCCESS)
    job->image = job->wants_ptx ? fetch(program, jit->nvrtcGetPTXSize, jit->nvrtcGetPTX, &job->image_bytes)
                                : fetch(program, jit->nvrtcGetCUBINSize, jit->nvrtcGetCUBIN, &job->image_bytes);
  jit->nvrtcDestroyProgram(&program);
  return job->image ? FP8C_OK
                    : runtime_fail(FP8C_FAILED, "NVRTC could not compile %s for sm_%d: %s\n%s", job->name,
                                   job->architecture, jit->nvrtcGetErrorString(result), job->log ? job->log : "");
}

void jit_release(JitJob *job) {
  free(job->image);
  free(job->log);
  job->image = job->log = NULL;
}
