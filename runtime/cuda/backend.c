// Runs a program on a GPU. Calls may come from threads with no context, or another one, so each pushes ours.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/tables/dtype.h"
#include "runtime/backend.h"
#include "runtime/cuda/blas.h"
#include "runtime/cuda/cache.h"
#include "runtime/cuda/driver.h"

typedef struct {
  CUmodule module;
  CUfunction function;
} LoadedKernel;

typedef struct {
  const Program *program;
  Driver driver;
  CUcontext context;
  Blas *blas;
  bool overlaps_launches;
  GemmHardware gemm_hardware;
  char gemm_provider[128];
  LoadedKernel kernels[];
} Gpu;

static fp8c_status gpu_enter(void *state) {
  Gpu *gpu = state;
  return DRIVER_CALL(&gpu->driver, cuCtxPushCurrent, gpu->context);
}

static void gpu_leave(void *state) {
  Gpu *gpu = state;
  CUcontext ours;
  gpu->driver.cuCtxPopCurrent(&ours);
}

// A cubin runs on later minor versions of its own architecture.
static int cubin_index(const Program *program, int architecture) {
  for (int i = 0; i < MAX_TARGETS; i++)
    if (program->architectures[i] / 10 == architecture / 10 && program->architectures[i] <= architecture)
      return i;
  return -1;
}

static unsigned shared_bytes_of(const Gpu *gpu, int kernel) {
  return gpu->gemm_hardware.runs_main_loop ? (unsigned)gpu->program->kernels[kernel].shared_bytes : 0;
}

// All are loaded now: loading during a stream capture would fail.
static fp8c_status load_kernels(Gpu *gpu) {
  const Program *program = gpu->program;
  int cubin = cubin_index(program, gpu->driver.architecture);
  Jit jit;
  fp8c_status status = cubin < 0 ? jit_open(&jit, program->headers, program->header_count) : FP8C_OK;
  for (int i = 0; i < program->kernel_count && !status; i++) {
    const Kernel *kernel = &program->kernels[i];
    LoadedKernel *loaded = &gpu->kernels[i];
    if (kernel->is_optional && !gpu->gemm_hardware.runs_main_loop)
      continue;
    JitJob job = {.name = kernel->name, .source = kernel->source, .architecture = gpu->driver.architecture};
    status = cubin < 0 ? cache_compile(&jit, &job) : FP8C_OK;
    if (!status)
      status =
          DRIVER_CALL(&gpu->driver, cuModuleLoadData, &loaded->module, cubin < 0 ? job.image : kernel->cubins[cubin]);
    if (!status)
      status = DRIVER_CALL(&gpu->driver, cuModuleGetFunction, &loaded->function, loaded->module, kernel->name);
    if (!status && shared_bytes_of(gpu, i))
      status = DRIVER_CALL(&gpu->driver, cuFuncSetAttribute, loaded->function,
                           CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shared_bytes_of(gpu, i));
    jit_release(&job);
  }
  return status;
}

static fp8c_status open_blas(Gpu *gpu) {
  char device[96];
  RETURN_IF_FAILED(blas_open(&gpu->blas, gpu->driver.target.capabilities));
  RETURN_IF_FAILED(DRIVER_CALL(&gpu->driver, cuDeviceGetName, device, sizeof device, gpu->driver.device));
  snprintf(gpu->gemm_provider, sizeof gpu->gemm_provider, "%s, cuBLASLt %zu", device, blas_version(gpu->blas));
  return FP8C_OK;
}

static const char *gpu_gemm_provider(void *state) { return ((Gpu *)state)->gemm_provider; }

static fp8c_status gpu_open(const Program *program, int device, void **state) {
  Gpu *gpu = *state = calloc(1, sizeof *gpu + sizeof(LoadedKernel) * (size_t)program->kernel_count);
  if (!gpu)
    return runtime_fail(FP8C_FAILED, "out of host memory");
  gpu->program = program;
  RETURN_IF_FAILED(driver_open(&gpu->driver, device));
  gpu->overlaps_launches = gpu->driver.target.capabilities & DEPENDENT_LAUNCH;
  gpu->gemm_hardware.runs_main_loop = gpu->driver.target.capabilities & WGMMA;
  RETURN_IF_FAILED(DRIVER_CALL(&gpu->driver, cuDeviceGetAttribute, &gpu->gemm_hardware.multiprocessors,
                               CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->driver.device));
  RETURN_IF_FAILED(DRIVER_CALL(&gpu->driver, cuDevicePrimaryCtxRetain, &gpu->context, gpu->driver.device));
  RETURN_IF_FAILED(gpu_enter(gpu));
  fp8c_status status = load_kernels(gpu);
  if (!status && program->gemm_kernel >= 0)
    status = open_blas(gpu);
  gpu_leave(gpu);
  return status;
}

static void gpu_close(void *state) {
  Gpu *gpu = state;
  if (gpu->context && gpu->driver.cuCtxPushCurrent(gpu->context) == CUDA_SUCCESS) {
    gpu->driver.cuCtxSynchronize(); // Its kernels may still be queued.
    blas_close(gpu->blas);
    for (int i = 0; i < gpu->program->kernel_count; i++)
      if (gpu->kernels[i].module)
        gpu->driver.cuModuleUnload(gpu->kernels[i].module);
    gpu_leave(gpu);
  }
  if (gpu->context)
    gpu->driver.cuDevicePrimaryCtxRelease(gpu->driver.device);
  free(gpu);
}

// A kernel may start while the one before it ends; it waits for that one itself (await_earlier_kernels).
static fp8c_status gpu_launch(void *state, int kernel, Grid grid, void **arguments, void *stream) {
  Gpu *gpu = state;
  CUlaunchAttribute attributes[2];
  unsigned count = 0, threads = (unsigned)gpu->program->kernels[kernel].threads;
  if (gpu->overlaps_launches)
    attributes[count++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                              .value.programmaticStreamSerializationAllowed = 1};
  if (grid.cluster)
    attributes[count++] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {grid.cluster, 1, 1}};
  CUlaunchConfig config = {grid.blocks, 1, 1, threads, 1, 1, shared_bytes_of(gpu, kernel), stream, attributes, count};
  return DRIVER_CALL(&gpu->driver, cuLaunchKernelEx, &config, gpu->kernels[kernel].function, arguments, NULL);
}

static fp8c_status gpu_gemm(void *state, const GemmCall *call, void *workspace, void *stream, bool *refused) {
  return blas_gemm(((Gpu *)state)->blas, call, workspace, stream, refused);
}

static GemmHardware gpu_gemm_hardware(void *state) { return ((Gpu *)state)->gemm_hardware; }

static fp8c_status gpu_map_matrix(void *state, const GemmMatrix *matrix, int64_t rows, int64_t inner, int box_rows,
                                  TensorMap *map) {
  cuuint64_t bytes = (cuuint64_t)dtypes[matrix->type].bytes;
  const cuuint64_t sizes[] = {(cuuint64_t)inner * bytes, (cuuint64_t)rows},
                   pitch[] = {(cuuint64_t)matrix->pitch * bytes};
  const cuuint32_t box[] = {TILE_DEPTH, (cuuint32_t)box_rows}, strides[] = {1, 1};
  CUtensorMap encoded = {0};
  _Static_assert(sizeof encoded == sizeof *map, "a TensorMap is a CUtensorMap");
  RETURN_IF_FAILED(DRIVER_CALL(&((Gpu *)state)->driver, cuTensorMapEncodeTiled, &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT8,
                               2, matrix->data, sizes, pitch, box, strides, CU_TENSOR_MAP_INTERLEAVE_NONE,
                               CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  memcpy(map, &encoded, sizeof *map);
  return FP8C_OK;
}

const Backend fp8c_cuda_backend = {.needs_gemm_scratch = true,
                                   .open = gpu_open,
                                   .close = gpu_close,
                                   .gemm_provider = gpu_gemm_provider,
                                   .enter = gpu_enter,
                                   .leave = gpu_leave,
                                   .launch = gpu_launch,
                                   .gemm = gpu_gemm,
                                   .gemm_hardware = gpu_gemm_hardware,
                                   .map_matrix = gpu_map_matrix};
