// What generated host code tells the runtime. Both are linked into one model.so, so this can change freely.
#pragma once

#include <stdbool.h>

#include "fp8c.h"
#include "gemm_call.h"

// An extent, with `room` more for each of `groups` that can have a part of it; divided by `divisor` rounding up; then
// with `plus` added; then multiplied by `multiple`; then kept within `least` and `most`.
// A field left at 0 has no effect.
typedef struct {
  fp8c_extent extent;
  int64_t groups, room, divisor, plus, multiple, least, most;
} Size;

// a times b.
typedef struct {
  Size a, b;
} Product;

// Where a buffer lies.
typedef enum {
  SPACE_TENSOR,
  SPACE_SAVED,
  SPACE_PREPARED,
  SPACE_READINGS, // The caller's readings, starting at the one whose index is in `tensor`.
  // The rest make up the workspace, from the bottom up.
  SPACE_ACCUMULATOR, // Starts each call at zero.
  SPACE_UNSHARED,    // Has its part of the workspace to itself.
  SPACE_WORKSPACE,   // Shares its memory with buffers that live at other times.
  SPACE_GEMM,        // So does the scratch memory of one GEMM, whose size is the backend's choice.
} Space;

enum { NO_BUFFER = -1, NO_KERNEL = -1, NO_TENSOR = -1, NO_LAUNCH = -1 };

typedef struct {
  Space space;
  int tensor; // Its index in the descriptor, or NO_TENSOR.
  int first_launch, last_launch;
  int element_bytes;
  Size rows, pitch;
} Buffer;

typedef struct {
  int buffer;
  int result;        // A tensor that is written later, whose memory the buffer borrows if it fits; or NO_TENSOR.
  int earlier_alias; // Among the placements, the last one before that borrows the same result; or -1.
} Placement;

// One way for an entry point's buffers to share memory. Each suits some batch size, and a call takes the tightest.
typedef struct {
  fp8c_entry entry;
  int count;
  const Placement *placements; // Lowest offset first.
} Packing;

typedef struct {
  int buffer;
  fp8c_type type;
  Size pitch;
  bool transposed;
} MatrixPlan;

typedef struct {
  MatrixPlan a, b, result, bias, addend;
  int scale_a, scale_b, scratch;
  int64_t first_column; // Not 0 if this is a slice of a wider product: b and its scales then start at that row.
  Size rows, columns, inner;
  int scales; // A ScaleFormatId.
  bool fast_accum;
  bool stacks_b, stacks_scale_a, stacks_scale_b; // Its buffer has an equal part for each expert.
} GemmPlan;

// What experts' GEMMs have besides. The size that they share out is then the room that its buffers have.
typedef struct {
  Grouping grouping;
  int order; // The route's buffer.
  int experts;
  Size slots;
  bool visits_all; // Even an expert with no rows has something to store.
  bool has_main_loop;

} GroupPlan;

// What a generated GEMM has besides its first product and its kernel.
typedef struct {
  int product_count;
  GemmPlan second;
  int tile_width;
  int narrow_kernel;  // The same work in narrow tiles, for few tokens; or NO_KERNEL.
  Size whole_columns; // Of the first GEMM, even if the launch makes only some of them.
  int panels;         // The buffer through which cuBLASLt can feed the epilogue. NO_BUFFER if there is no epilogue.
  bool is_guarded;    // It leaves at once, except on a first step.
  GroupPlan groups;
} TiledPlan;

typedef enum {
  LAUNCH_KERNEL,
  LAUNCH_GEMM,
  LAUNCH_CLEAR_ACCUMULATORS,
  LAUNCH_CLEAR_PADDING // The rows that buffers[0] has beyond its extent.
} LaunchKind;

typedef struct {
  fp8c_entry entry;
  LaunchKind kind;
  const char *name;
  int kernel;
  Product blocks;
  int most_blocks;  // 0 for no limit.
  Size sorted_rows; // For a sort, the room that its rows take, which kernels count in 32 bits.
  int buffer_count, size_count;
  const int *buffers; // A kernel's arguments: these addresses, then these sizes.
  const Size *sizes;
  const GemmPlan *gemm;
  const TiledPlan *tiled; // NULL unless the GEMM is generated. Its kernel takes a TiledCall before the other arguments.
  const Product *reads, *writes; // Sums of bytes. Each ends with a factor of 0.
} Launch;

enum { MAX_TARGETS = 8, MAX_KERNEL_ARGUMENTS = 256 };

typedef struct {
  const char *name;
  int threads;
  int shared_bytes; // On Hopper, for a GEMM's main loop or a kernel that looks ahead.
  bool is_optional; // A bare GEMM, which never runs where its main loop cannot.
  const char *source;
  const char *cubins[MAX_TARGETS];
  void (*host_entry)(void **arguments);
} Kernel;

typedef struct {
  const char *name, *text;
} Header;

typedef struct {
  const char *gemm_key;
  int candidate; // From 1.
} Tuning;

// The ways to run a GEMM, counted from 1: cuBLASLt's suggestions, and then the generated kernel.
enum { LIBRARY_CANDIDATES = 8, GENERATED_CANDIDATE, GEMM_CANDIDATES = GENERATED_CANDIDATE };

typedef struct {
  fp8c_descriptor descriptor; // Must stay the first field: the runtime casts a descriptor back to its Program.
  const struct Backend *backend;
  int architectures[MAX_TARGETS]; // Of each kernel's cubins, such as 90; then zeros.
  unsigned capabilities;          // What the plan counts on. The cpu target refuses the GEMMs that need more.
  int header_count, kernel_count, buffer_count, launch_count;
  const Header *headers;
  const Kernel *kernels;
  const Buffer *buffers;
  const Launch *launches;
  const Tuning *tunings;         // NULL, or ends with a NULL key.
  const Packing *packings;       // Ends with one that has no placements.
  int clear_kernel, gemm_kernel; // -1 if the model needs none.
  bool marks_ranges;             // Built with --profile.
} Program;

extern const struct Backend fp8c_cuda_backend, fp8c_host_backend;

fp8c_status runtime_open(const fp8c_descriptor *descriptor, int device, fp8c_model **model);
void runtime_close(fp8c_model *model);
fp8c_status runtime_sizes(const fp8c_descriptor *descriptor, const int64_t *dimensions, fp8c_sizes *sizes);
fp8c_status runtime_call(fp8c_model *model, const fp8c_call *call);
uint64_t runtime_fallback_gemms(const fp8c_model *model);
const char *runtime_error(void);
fp8c_status runtime_check(const fp8c_descriptor *descriptor, uint64_t fingerprint);
