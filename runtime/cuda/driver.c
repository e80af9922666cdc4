#include "runtime/cuda/driver.h"

enum { OLDEST_CUDA = 13000 };

static const char *error_text(const Driver *driver, CUresult result) {
  const char *text = NULL;
  driver->cuGetErrorString(result, &text);
  return text ? text : "unknown";
}

fp8c_status driver_check(const Driver *driver, CUresult result, const char *function) {
  if (result == CUDA_SUCCESS)
    return FP8C_OK;
  return runtime_fail(FP8C_FAILED, "%s failed: %s (CUDA error %d)", function, error_text(driver, result), (int)result);
}

// A function that the driver lacks comes back as a success, with NULL.
static fp8c_status find_function(PFN_cuGetProcAddress_v12000 find, const char *name, int version, void *pointer) {
  void **function = pointer;
  if (find(name, function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) == CUDA_SUCCESS && *function)
    return FP8C_OK;
  return runtime_fail(FP8C_UNAVAILABLE, "the NVIDIA driver lacks %s; fp8c needs a driver for CUDA 13", name);
}

static fp8c_status load(Driver *driver) {
  Library library = {"libcuda.so.1", "install the NVIDIA driver, or compile with --target=cpu to run without a GPU",
                     NULL};
  PFN_cuGetProcAddress_v12000 find;
  RETURN_IF_FAILED(library_open(&library));
  RETURN_IF_FAILED(library_symbol(&library, "cuGetProcAddress_v2", &find));
  fp8c_status status = FP8C_OK;
#define X(name, version) status = status ? status : find_function(find, #name, version, &driver->name);
  DRIVER_FUNCTIONS(X)
#undef X
  return status;
}

fp8c_status driver_open(Driver *driver, int device) {
  RETURN_IF_FAILED(load(driver));
  CUresult started = driver->cuInit(0);
  if (started != CUDA_SUCCESS)
    return runtime_fail(
        FP8C_UNAVAILABLE,
        "the NVIDIA driver cannot start: %s (CUDA error %d); compile with --target=cpu to run without a GPU",
        error_text(driver, started), (int)started);
  RETURN_IF_FAILED(DRIVER_CALL(driver, cuDriverGetVersion, &driver->version));
  if (driver->version < OLDEST_CUDA)
    return runtime_fail(FP8C_UNAVAILABLE,
                        "the NVIDIA driver is for CUDA %d.%d, and fp8c needs CUDA 13: install 580 or later",
                        driver->version / 1000, driver->version % 1000 / 10);
  if (driver->cuDeviceGet(&driver->device, device) != CUDA_SUCCESS)
    return runtime_fail(FP8C_BAD_ARGUMENT, "there is no GPU %d", device);
  int major, minor;
  RETURN_IF_FAILED(
      DRIVER_CALL(driver, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, driver->device));
  RETURN_IF_FAILED(
      DRIVER_CALL(driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, driver->device));
  driver->architecture = 10 * major + minor;
  driver->target = target_for(driver->architecture);
  if (!driver->target.architecture)
    return runtime_fail(FP8C_UNAVAILABLE,
                        "GPU %d is sm_%d, and FP8 needs sm_%d or later; compile with --target=cpu to run without it",
                        device, driver->architecture, known_targets[0].architecture);
  return FP8C_OK;
}
