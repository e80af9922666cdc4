/* The C interface of every model that fp8c compiles. It is C99 and C++.
 * Later releases only add enum values, and fields at the end of a struct that starts with its `size`.
 * A call's fields that a model does not know must be zero. */
#ifndef FP8C_H
#define FP8C_H

#include <stddef.h>
#include <stdint.h>

#define FP8C_ABI_VERSION 1
#define FP8C_TENSOR_ALIGNMENT 16
#define FP8C_WORKSPACE_ALIGNMENT 256

typedef enum {
  FP8C_OK,
  FP8C_BAD_ARGUMENT, /* Nothing was launched. */
  FP8C_UNAVAILABLE,  /* A library, or a GPU with FP8, is missing. */
  FP8C_FAILED        /* The driver or a library reported an error. */
} fp8c_status;

typedef enum {
  FP8C_F32,
  FP8C_F16,
  FP8C_BF16,
  FP8C_E4M3,
  FP8C_E5M2,
  FP8C_E4M3FNUZ,
  FP8C_E5M2FNUZ,
  FP8C_I32,
  FP8C_E8M0
} fp8c_type;
typedef enum {
  FP8C_INPUT,
  FP8C_OUTPUT,
  FP8C_OUTPUT_GRADIENT, /* Backward reads it. */
  FP8C_INPUT_GRADIENT,  /* Backward writes it. */
  FP8C_ACCUMULATOR,     /* Backward adds into it. */
  FP8C_STATE            /* The last entry point updates it. */
} fp8c_role;
typedef enum { FP8C_PREPARE, FP8C_FORWARD, FP8C_BACKWARD } fp8c_entry;

/* clang-format off */
typedef struct { uint16_t bits; } fp8c_f16;
typedef struct { uint16_t bits; } fp8c_bf16;
typedef struct { uint8_t bits; } fp8c_e4m3;
typedef struct { uint8_t bits; } fp8c_e5m2;
typedef struct { uint8_t bits; } fp8c_e4m3fnuz;
typedef struct { uint8_t bits; } fp8c_e5m2fnuz;
typedef struct { uint8_t bits; } fp8c_e8m0;
/* clang-format on */

/* `factor` times a product of open dimensions. Hex digit i of `powers` is the exponent of dimension i. */
typedef struct {
  int64_t factor;
  uint64_t powers;
} fp8c_extent;

typedef struct {
  size_t size;
  const char *name;
  fp8c_role role;
  fp8c_type type;
  unsigned entries; /* Bit e: entry point e uses this tensor. */
  int rank;
  fp8c_extent shape[6];
  unsigned unread; /* Bit e: entry point e takes this input but does not read it, so it may be NULL there. */
} fp8c_tensor;

typedef struct {
  size_t size;
  size_t workspace_bytes;
  size_t saved_bytes;    /* What forward leaves for its backward. */
  size_t prepared_bytes; /* What prepare makes of the const inputs. No dimension changes it. */
  size_t forward_workspace_bytes, backward_workspace_bytes; /* The part of the workspace that each of those needs. */
} fp8c_sizes;

typedef struct {
  size_t size;
  int index;
  const char *kind; /* "kernel", "gemm" or "fill" */
  const char *name;
  double bytes_read, bytes_written, flops;
  const char *gemm_key; /* What a tuning file calls this GEMM, or NULL. It lasts until before_launch returns. */
} fp8c_launch;

typedef enum {
  FP8C_CAST, /* From --stats. */
  FP8C_VALUE /* From --check-finite. */
} fp8c_probe_kind;

/* Something that a model watches while it runs. */
typedef struct {
  size_t size;
  fp8c_probe_kind kind;
  fp8c_entry entry;
  const fp8c_tensor *value; /* Only its name, type and shape mean anything. */
  const char *operation, *file;
  int line, column;
} fp8c_probe;

/* What a probe has seen. It lies in device memory, and each call adds to it, so zero it to start afresh. */
typedef struct {
  uint64_t elements, saturated, flushed; /* A cast's counts. A flushed value became zero. */
  float amax, inverse_scale;             /* Before scaling; and of the smallest scale. */
  uint64_t first_nan, first_infinity;    /* A value's first such element, as ~index; 0 if there is none. */
} fp8c_reading;

typedef struct {
  size_t size;
  fp8c_entry entry;
  const int64_t *dimensions; /* One for each open dimension. */
  void *const *tensors; /* One for each tensor: dense, row-major, aligned. NULL if empty or not used by the entry. */
  void *workspace;
  size_t workspace_bytes;
  void *saved; /* Aligned as the workspace is. */
  size_t saved_bytes;
  void *stream;
  /* For profilers; may be NULL. It is told of each launch, which is skipped if it returns 0. */
  int (*before_launch)(void *context, const fp8c_launch *launch);
  void *context;
  int gemm_candidate; /* For tuning. 1 to 8: every GEMM takes that one of cuBLASLt's candidates. 9: fp8c's own. */
  void *prepared;     /* Aligned as the workspace is. Prepare writes it, and the other entry points read it. */
  size_t prepared_bytes;
  fp8c_reading *readings; /* One for each probe, aligned as a tensor is. */
} fp8c_call;

typedef struct fp8c_model fp8c_model;
typedef struct fp8c_descriptor fp8c_descriptor;

/* Every model.so exports `const fp8c_descriptor *fp8c_describe(void)`, for dlsym. */
struct fp8c_descriptor {
  size_t size;
  int abi_version;
  const char *graph_name;
  const char *targets; /* "cpu", or a list such as "sm_89,sm_90" */
  unsigned entries;    /* Bit e: the model has entry point e. */
  int dimension_count;
  const char *const *dimension_names;
  int tensor_count;
  const fp8c_tensor *const *tensors;

  fp8c_status (*open)(const fp8c_descriptor *descriptor, int device, fp8c_model **model);
  /* Waits for the device. No CUDA graph that captured the model may run afterwards. */
  void (*close)(fp8c_model *model);
  fp8c_status (*sizes)(const fp8c_descriptor *descriptor, const int64_t *dimensions, fp8c_sizes *sizes);
  /* Only enqueues work on the stream: fp8c never allocates device memory or synchronises in it. */
  fp8c_status (*call)(fp8c_model *model, const fp8c_call *call);
  /* How many GEMMs cuBLASLt has refused, so that a slow kernel ran instead. */
  uint64_t (*fallback_gemms)(const fp8c_model *model);
  /* Why this thread's last failed call failed. */
  const char *(*error)(void);

  /* These add up to at least saved_bytes, for callers that need it as a formula. */
  int saved_term_count;
  const fp8c_extent *saved_terms;

  int probe_count;
  const fp8c_probe *const *probes; /* In the order in which they run. */

  /* Fails unless the model has the dimensions and tensors that a header with this fingerprint was written for. */
  fp8c_status (*check)(const fp8c_descriptor *descriptor, uint64_t fingerprint);
};

#endif
