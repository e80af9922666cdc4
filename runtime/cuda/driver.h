// The CUDA driver. The fp8c command uses it too, for memory and timing.
#pragma once

#include <cudaTypedefs.h>

#include "ir/tables/target.h"
#include "runtime/library.h"

// Each function is asked for at the version of its own signature.
#define DRIVER_FUNCTIONS(X)                                                                                            \
  X(cuInit, 2000)                                                                                                      \
  X(cuDriverGetVersion, 2020)                                                                                          \
  X(cuGetErrorString, 6000)                                                                                            \
  X(cuDeviceGet, 2000)                                                                                                 \
  X(cuDeviceGetAttribute, 2000)                                                                                        \
  X(cuDeviceGetName, 2000)                                                                                             \
  X(cuDevicePrimaryCtxRetain, 7000)                                                                                    \
  X(cuDevicePrimaryCtxRelease, 11000)                                                                                  \
  X(cuCtxPushCurrent, 4000)                                                                                            \
  X(cuCtxPopCurrent, 4000)                                                                                             \
  X(cuCtxSynchronize, 2000)                                                                                            \
  X(cuModuleLoadData, 2000)                                                                                            \
  X(cuModuleUnload, 2000)                                                                                              \
  X(cuModuleGetFunction, 2000)                                                                                         \
  X(cuFuncSetAttribute, 9000)                                                                                          \
  X(cuTensorMapEncodeTiled, 12000)                                                                                     \
  X(cuLaunchKernelEx, 11060)                                                                                           \
  X(cuMemAlloc, 3020)                                                                                                  \
  X(cuMemFree, 3020)                                                                                                   \
  X(cuMemcpyHtoD, 3020)                                                                                                \
  X(cuMemcpyDtoH, 3020)                                                                                                \
  X(cuStreamCreate, 2000)                                                                                              \
  X(cuStreamDestroy, 4000)                                                                                             \
  X(cuStreamBeginCapture, 10010)                                                                                       \
  X(cuStreamEndCapture, 10000)                                                                                         \
  X(cuGraphInstantiateWithFlags, 11040)                                                                                \
  X(cuGraphLaunch, 10000)                                                                                              \
  X(cuGraphExecDestroy, 10000)                                                                                         \
  X(cuGraphDestroy, 10000)                                                                                             \
  X(cuEventCreate, 2000)                                                                                               \
  X(cuEventRecord, 2000)                                                                                               \
  X(cuEventElapsedTime, 2000)                                                                                          \
  X(cuEventDestroy, 4000)

typedef struct {
#define X(name, version) PFN_##name##_v##version name;
  DRIVER_FUNCTIONS(X)
#undef X
  CUdevice device;
  int architecture; // Such as 90.
  Target target;    // Its row of the table.
  int version;      // Of CUDA, such as 13010.
} Driver;

// Loads the driver and finds a GPU with FP8. It makes no context.
fp8c_status driver_open(Driver *driver, int device);
fp8c_status driver_check(const Driver *driver, CUresult result, const char *function);

#define DRIVER_CALL(driver, function, ...) driver_check(driver, (driver)->function(__VA_ARGS__), #function)
