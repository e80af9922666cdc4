// cuBLASLt is column-major, so it computes our result's transpose: its A is our b, and its m our columns.
#include "runtime/cuda/blas.h"

#include <cublasLt.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "ir/tables/dtype.h"
#include "ir/tables/scale_format.h"
#include "runtime/cuda/candidates.h"
#include "runtime/library.h"

#define BLAS_FUNCTIONS(X)                                                                                              \
  X(cublasLtCreate)                                                                                                    \
  X(cublasLtGetVersion)                                                                                                \
  X(cublasLtDestroy)                                                                                                   \
  X(cublasLtGetStatusString)                                                                                           \
  X(cublasLtMatmulDescCreate)                                                                                          \
  X(cublasLtMatmulDescDestroy)                                                                                         \
  X(cublasLtMatmulDescSetAttribute)                                                                                    \
  X(cublasLtMatrixLayoutCreate)                                                                                        \
  X(cublasLtMatrixLayoutDestroy)                                                                                       \
  X(cublasLtMatmulPreferenceCreate)                                                                                    \
  X(cublasLtMatmulPreferenceDestroy)                                                                                   \
  X(cublasLtMatmulPreferenceSetAttribute)                                                                              \
  X(cublasLtMatmulAlgoGetHeuristic)                                                                                    \
  X(cublasLtMatmulAlgoConfigGetAttribute)                                                                              \
  X(cublasLtMatmulAlgoConfigSetAttribute)                                                                              \
  X(cublasLtMatmul)

enum { SETS = 256, WAYS = 4, NOT_IN_CUBLAS = -1 };

typedef struct {
  GemmCall shape; // Without addresses.
  bool refused;
  cublasLtMatmulAlgo_t algorithm;
} Choice;

struct Blas {
  BLAS_FUNCTIONS(LIBRARY_MEMBER)
  cublasLtHandle_t handle;
  Capabilities capabilities;
  pthread_mutex_t lock;
  Choice choices[SETS][WAYS]; // A cache, so that memory stays flat however many token counts come.
};

// Descriptors hold scale pointers, so each call makes its own.
typedef struct {
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, addend, result;
} Descriptors;

static fp8c_status check(const Blas *blas, cublasStatus_t status, const char *function) {
  return status ? runtime_fail(FP8C_FAILED, "%s failed: %s", function, blas->cublasLtGetStatusString(status)) : FP8C_OK;
}

fp8c_status blas_open(Blas **result, Capabilities capabilities) {
  Blas *blas = *result = calloc(1, sizeof *blas);
  if (!blas)
    return runtime_fail(FP8C_FAILED, "out of host memory");
  blas->capabilities = capabilities;
  pthread_mutex_init(&blas->lock, NULL);
  Library library = BLAS_LIBRARY;
  fp8c_status status = library_open(&library);
#define X(name) status = status ? status : library_symbol(&library, #name, &blas->name);
  BLAS_FUNCTIONS(X)
#undef X
  return status ? status : check(blas, blas->cublasLtCreate(&blas->handle), "cublasLtCreate");
}

void blas_close(Blas *blas) {
  if (!blas)
    return;
  if (blas->handle)
    blas->cublasLtDestroy(blas->handle);
  pthread_mutex_destroy(&blas->lock);
  free(blas);
}

size_t blas_version(const Blas *blas) { return blas->cublasLtGetVersion(); }

static cublasStatus_t describe_matrix(const Blas *blas, cublasLtMatrixLayout_t *layout, const GemmMatrix *matrix,
                                      int64_t outer, int64_t inner) {
  static const int types[] = {
#define TYPE(id, in_kernels, name, kind, bytes, mantissa, bias, largest, nan, inf, torch, safetensors, cublas) cublas,
#include "ir/tables/types.def"
  };
  return blas->cublasLtMatrixLayoutCreate(layout, (cudaDataType)types[matrix->type],
                                          (uint64_t)(matrix->transposed ? outer : inner),
                                          (uint64_t)(matrix->transposed ? inner : outer), matrix->pitch);
}

static int32_t scale_mode(const ScaleLayout *layout) {
  static const int32_t modes[] = {
#define LAYOUT(id, rows, depth, order, padding, cublas) CUBLASLT_MATMUL_MATRIX_SCALE_##cublas,
#define PAIR(...)
#include "ir/tables/scale_formats.def"
  };
  return modes[layout - scale_layouts];
}

static cublasStatus_t describe(const Blas *blas, const GemmCall *call, Descriptors *out) {
  cublasStatus_t status = blas->cublasLtMatmulDescCreate(&out->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
#define SET(attribute, Type, value)                                                                                    \
  status = status ? status                                                                                             \
                  : blas->cublasLtMatmulDescSetAttribute(out->operation, CUBLASLT_MATMUL_DESC_##attribute,             \
                                                         &(Type){value}, sizeof(Type))
  SET(TRANSA, int32_t, call->b.transposed ? CUBLAS_OP_N : CUBLAS_OP_T);
  SET(TRANSB, int32_t, call->a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (dtype_is_fp8((DType)call->a.type)) {
    SET(A_SCALE_POINTER, const void *, call->scale_b.data);
    SET(B_SCALE_POINTER, const void *, call->scale_a.data);
    SET(FAST_ACCUM, int8_t, (int8_t)call->fast_accum);
  }
  if (call->scales != SCALES_SCALAR) {
    SET(A_SCALE_MODE, int32_t, scale_mode(scale_formats[call->scales].b));
    SET(B_SCALE_MODE, int32_t, scale_mode(scale_formats[call->scales].a));
  }
  if (call->bias.data) {
    SET(EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS);
    SET(BIAS_POINTER, const void *, call->bias.data);
  }
#undef SET
  const GemmMatrix *addend = call->addend.data ? &call->addend : &call->result;
  status = status ? status : describe_matrix(blas, &out->addend, addend, call->rows, call->columns);
  status = status ? status : describe_matrix(blas, &out->a, &call->b, call->columns, call->inner);
  status = status ? status : describe_matrix(blas, &out->b, &call->a, call->rows, call->inner);
  return status ? status : describe_matrix(blas, &out->result, &call->result, call->rows, call->columns);
}

static void release(const Blas *blas, const Descriptors *descriptors) {
  cublasLtMatrixLayout_t layouts[] = {descriptors->a, descriptors->b, descriptors->addend, descriptors->result};
  for (int i = 0; i < 4; i++)
    if (layouts[i])
      blas->cublasLtMatrixLayoutDestroy(layouts[i]);
  if (descriptors->operation)
    blas->cublasLtMatmulDescDestroy(descriptors->operation);
}

static Traits traits_of(const Blas *blas, const cublasLtMatmulAlgo_t *algorithm) {
  Traits traits = {.splits = 1};
  size_t written;
#define GET(attribute, field)                                                                                          \
  blas->cublasLtMatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_##attribute, &traits.field,               \
                                             sizeof traits.field, &written)
  GET(ID, id);
  GET(SPLITK_NUM, splits);
  GET(TILE_ID, tile);
#undef GET
  return traits;
}

// The choice must not depend on addresses, so it assumes only the alignment that callers promise.
static cublasStatus_t query(const Blas *blas, const Descriptors *d, cublasLtMatmulHeuristicResult_t *results,
                            int *count) {
  cublasLtMatmulPreference_t preference;
  cublasStatus_t status = blas->cublasLtMatmulPreferenceCreate(&preference);
  if (status)
    return status;
#define PREFER(attribute, Type, value)                                                                                 \
  status = status ? status                                                                                             \
                  : blas->cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_##attribute,           \
                                                               &(Type){value}, sizeof(Type))
  PREFER(MAX_WORKSPACE_BYTES, uint64_t, BLAS_WORKSPACE_BYTES);
  PREFER(REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE); // Others round partial sums.
  PREFER(MIN_ALIGNMENT_A_BYTES, uint32_t, FP8C_TENSOR_ALIGNMENT);
  PREFER(MIN_ALIGNMENT_B_BYTES, uint32_t, FP8C_TENSOR_ALIGNMENT);
  PREFER(MIN_ALIGNMENT_C_BYTES, uint32_t, FP8C_TENSOR_ALIGNMENT);
  PREFER(MIN_ALIGNMENT_D_BYTES, uint32_t, FP8C_TENSOR_ALIGNMENT);
#undef PREFER
  status = status ? status
                  : blas->cublasLtMatmulAlgoGetHeuristic(blas->handle, d->operation, d->a, d->b, d->addend, d->result,
                                                         preference, LIBRARY_CANDIDATES, results, count);
  blas->cublasLtMatmulPreferenceDestroy(preference);
  return status;
}

static bool is_refusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
}

// cuBLASLt looks at how a bias is aligned, so this stands in with the least that callers promise.
static GemmCall without_addresses(GemmCall call) {
  static _Alignas(2 * FP8C_TENSOR_ALIGNMENT) char nowhere[2 * FP8C_TENSOR_ALIGNMENT];
  void *present = nowhere + FP8C_TENSOR_ALIGNMENT;
  call.a.data = call.b.data = call.result.data = NULL;
  call.bias.data = call.bias.data ? present : NULL;
  call.addend.data = call.addend.data ? present : NULL;
  call.scale_a.data = call.scale_a.data ? present : NULL;
  call.scale_b.data = call.scale_b.data ? present : NULL;
  return call;
}

static int pick(const Blas *blas, const GemmCall *shape, const cublasLtMatmulHeuristicResult_t *results, int count) {
  Traits traits[LIBRARY_CANDIDATES];
  for (int i = 0; i < count; i++)
    traits[i] = results[i].state ? (Traits){.failed = true} : traits_of(blas, &results[i].algo);
  return candidates_pick(shape, traits, count, blas->capabilities & RANKED_TILES);
}

static void split_evenly(const Blas *blas, int64_t inner, cublasLtMatmulAlgo_t *algorithm) {
  int32_t splits = traits_of(blas, algorithm).splits;
  uint32_t no_reduction = CUBLASLT_REDUCTION_SCHEME_NONE;
  while (splits > 1 && inner % splits)
    splits--;
  blas->cublasLtMatmulAlgoConfigSetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits, sizeof splits);
  if (splits == 1)
    blas->cublasLtMatmulAlgoConfigSetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, &no_reduction,
                                               sizeof no_reduction);
}

static cublasStatus_t decide(const Blas *blas, Choice *choice) {
  cublasLtMatmulHeuristicResult_t results[LIBRARY_CANDIDATES];
  Descriptors descriptors = {0};
  int count = 0;
  cublasStatus_t status = describe(blas, &choice->shape, &descriptors);
  status = status ? status : query(blas, &descriptors, results, &count);
  release(blas, &descriptors);
  if (status)
    return is_refusal(status) ? CUBLAS_STATUS_SUCCESS : status;
  // For a small result and a long K, every suggestion may be a faulty split.
  if (pick(blas, &choice->shape, results, count) < 0)
    for (int i = 0; i < count; i++)
      split_evenly(blas, choice->shape.inner, &results[i].algo);
  int picked = pick(blas, &choice->shape, results, count);
  if (picked >= 0)
    *choice = (Choice){choice->shape, false, results[picked].algo};
  return CUBLAS_STATUS_SUCCESS;
}

static Choice *set_for(Blas *blas, const GemmCall *shape) {
  uint64_t hash = 0, words[sizeof *shape / sizeof hash];
  memcpy(words, shape, sizeof words);
  for (size_t i = 0; i < sizeof words / sizeof *words; i++)
    hash = (hash ^ hash >> 29 ^ words[i]) * 0x9e3779b97f4a7c15U;
  return blas->choices[(hash >> 32) % SETS];
}

static cublasStatus_t choose(Blas *blas, const GemmCall *call, Choice *choice) {
  *choice = (Choice){.shape = without_addresses(*call), .refused = true};
  Choice *set = set_for(blas, &choice->shape), *known = set;
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  pthread_mutex_lock(&blas->lock);
  while (known < set + WAYS && memcmp(&known->shape, &choice->shape, sizeof known->shape) != 0)
    known++;
  if (known < set + WAYS) {
    *choice = *known;
  } else if (!(status = decide(blas, choice))) {
    memmove(set + 1, set, (WAYS - 1) * sizeof *set);
    *set = *choice;
  }
  pthread_mutex_unlock(&blas->lock);
  return status;
}

// cuBLASLt takes the pitch of such scales from the number of rows, so it cannot take some of a matrix's rows.
static bool has_sliced_scales(const GemmCall *call) {
  return call->scale_depth && scale_formats[call->scales].a->order == BY_DEPTH &&
         call->scale_a.depth_stride != call->rows;
}

fp8c_status blas_gemm(Blas *blas, const GemmCall *call, void *workspace, void *stream, bool *refused) {
  if ((*refused = has_sliced_scales(call)))
    return FP8C_OK;
  Descriptors d = {0};
  Choice choice = {.refused = true};
  const float one = 1, beta = call->addend.data ? 1 : 0;
  const void *addend = call->addend.data ? call->addend.data : call->result.data;
  cublasStatus_t status = describe(blas, call, &d);
  status = status ? status : choose(blas, call, &choice);
  if (!status && !choice.refused)
    status = blas->cublasLtMatmul(blas->handle, d.operation, &one, call->b.data, d.a, call->a.data, d.b, &beta, addend,
                                  d.addend, call->result.data, d.result, &choice.algorithm, workspace,
                                  BLAS_WORKSPACE_BYTES, stream);
  release(blas, &d);
  *refused = choice.refused || is_refusal(status);
  return is_refusal(status) ? FP8C_OK : check(blas, status, "cublasLtMatmul");
}
