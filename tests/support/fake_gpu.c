// Stands in for the driver and cuBLASLt. It computes nothing. The function named in $FAILS gives $STATUS, and whatever
// is never released is reported at exit.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int held;

__attribute__((destructor)) static void report(void) {
  if (held)
    fprintf(stderr, "%d leaked\n", held);
}

static int outcome(const char *function, int acquired) {
  int status = strcmp(getenv("FAILS"), function) ? 0 : atoi(getenv("STATUS"));
  held += status ? 0 : acquired;
  return status;
}

#define PLAIN(name, acquired)                                                                                          \
  int name(void) { return outcome(#name, acquired); }
#define MAKES(name, acquired)                                                                                          \
  int name(void **handle) {                                                                                            \
    int status = outcome(#name, acquired);                                                                             \
    *handle = status ? NULL : &held;                                                                                   \
    return status;                                                                                                     \
  }

// clang-format off
MAKES(cuDevicePrimaryCtxRetain, 1)       PLAIN(cuDevicePrimaryCtxRelease, -1)
PLAIN(cuCtxPushCurrent, 1)               MAKES(cuCtxPopCurrent, -1)
MAKES(cuModuleLoadData, 1)               PLAIN(cuModuleUnload, -1)
MAKES(cublasLtCreate, 1)                 PLAIN(cublasLtDestroy, -1)
MAKES(cublasLtMatmulDescCreate, 1)       PLAIN(cublasLtMatmulDescDestroy, -1)
MAKES(cublasLtMatrixLayoutCreate, 1)     PLAIN(cublasLtMatrixLayoutDestroy, -1)
MAKES(cublasLtMatmulPreferenceCreate, 1) PLAIN(cublasLtMatmulPreferenceDestroy, -1)
MAKES(cuModuleGetFunction, 0) PLAIN(cuInit, 0) PLAIN(cuLaunchKernelEx, 0) PLAIN(cuCtxSynchronize, 0)
PLAIN(cuMemcpyHtoD, 0) PLAIN(cuMemcpyDtoH, 0) PLAIN(cuMemFree, -1) PLAIN(unused, 0)
PLAIN(cublasLtMatmul, 0) PLAIN(cublasLtGetVersion, 0) PLAIN(cublasLtMatmulDescSetAttribute, 0)
PLAIN(cublasLtMatmulPreferenceSetAttribute, 0) PLAIN(cublasLtMatmulAlgoConfigGetAttribute, 0)
PLAIN(cublasLtMatmulAlgoConfigSetAttribute, 0) PLAIN(cuFuncSetAttribute, 0) PLAIN(cuTensorMapEncodeTiled, 0)

int cuMemAlloc(size_t *address, size_t bytes) {
  static size_t next = 256;
  *address = next;
  next += (bytes + 255) / 256 * 256;
  return outcome(__func__, 1);
}
// clang-format on

int cuDeviceGet(int *device, int ordinal) { return *device = ordinal; }
int cuDeviceGetName(char *name, int bytes) { return snprintf(name, (size_t)bytes, "A fake GPU") < 0; }
int cuDriverGetVersion(int *version) { return !(*version = atoi(getenv("CUDA"))); }
int cuGetErrorString(int status, const char **text) { return !(*text = status ? "it broke" : ""); }
const char *cublasLtGetStatusString(void) { return "it broke"; }

int cuDeviceGetAttribute(int *value, int attribute) {
  enum { MAJOR_VERSION = 75 };
  int architecture = atoi(getenv("ARCHITECTURE"));
  *value = attribute == MAJOR_VERSION ? architecture / 10 : architecture % 10;
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
                                   int most, char (*results)[96], int *count) {
  memset(results, 0, sizeof *results * (size_t)(*count = most));
  return outcome(__func__, 0);
}

void *dlsym(void *library, const char *name);
void *dlopen(const char *path, int flags);

int cuGetProcAddress_v2(const char *name, void **function) {
  enum { NOW = 2 };
  *function = dlsym(dlopen("libcuda.so.1", NOW), name);
  *function = *function ? *function : (void *)unused;
  return 0;
}
