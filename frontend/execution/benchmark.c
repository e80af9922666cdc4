#include "frontend/execution/benchmark.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/call/layout.h"

enum {
  LEAST_GPU_REPETITIONS = 12,
  DISTINCT_VALUES = 1000003,
  GPU_DEFAULT_TOKENS = 8192,
  HOST_DEFAULT_TOKENS = 16,
};
#define LONG_GEMM_FLOPS 2e11 // Long enough to time without repeating.
#define ROTATED_BYTES 400e6  // Several times L2, so that no launch finds its inputs there from the last repetition.

// Roughly normal, and the same on every run. The time of a GEMM depends on its values.
static void fill_randomly(Arena *arena, DType dtype, char *data, size_t bytes) {
  size_t element_bytes = (size_t)dtypes[dtype].bytes, count = MIN(bytes / element_bytes, (size_t)DISTINCT_VALUES);
  float *values = NEW_ARRAY(arena, float, count);
  uint64_t state = bytes;
  for (size_t i = 0; i < count; i++) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    values[i] = (float)((state >> 48) + (state >> 32 & 0xffff) + (state >> 16 & 0xffff)) / 0x8000 - 3;
  }
  dtype_pack(dtype, values, data, (int64_t)count);
  for (size_t done = count * element_bytes; done < bytes; done *= 2)
    memcpy(data + done, data, MIN(done, bytes - done));
}

// With a fixed number of tokens, x can have three fixed axes too. But then its rows match the indices.
typedef enum { SURELY_ROWS, PERHAPS_ROWS, PERHAPS_STACK, SURELY_STACK } Likeness;

static Likeness likeness_of(const fp8c_tensor *input, const fp8c_tensor *indices) {
  const fp8c_extent *axes = input->shape, *own = indices->shape;
  if (input->rank != 3 || axes[0].powers || axes[1].powers)
    return SURELY_ROWS;
  bool starts_alike = indices->rank && !own[0].powers && own[0].factor == axes[0].factor;
  if (starts_alike && indices->rank == 1 && axes[1].factor != 1)
    return SURELY_STACK;
  if (starts_alike && (axes[1].factor == 1 || axes[1].factor == own[1].factor))
    return SURELY_ROWS;
  int64_t tokens = 1;
  for (int axis = 0; axis < indices->rank && !own[axis].powers; axis++)
    if ((tokens *= own[axis].factor) == axes[0].factor * axes[1].factor)
      return PERHAPS_ROWS;
  return PERHAPS_STACK;
}

// The descriptor does not say what indices are for, so this guesses: of the likeliest stacks, the largest. 0 if none.
static int64_t guess_experts(const Binding *binding, const fp8c_tensor *indices) {
  int64_t experts = 0;
  size_t largest = 0;
  Likeness best = PERHAPS_ROWS;
  for (int i = 0; i < binding->descriptor->tensor_count; i++) {
    const fp8c_tensor *input = binding->descriptor->tensors[i];
    Likeness likeness = input->role == FP8C_INPUT && binding->bytes[i] ? likeness_of(input, indices) : SURELY_ROWS;
    if (likeness > best || (likeness == best && binding->bytes[i] > largest)) {
      best = likeness;
      largest = binding->bytes[i];
      experts = input->shape[0].factor;
    }
  }
  return experts;
}

// Those of the first matrix that has no axis for the experts; failing that, one for each expert.
static int64_t guess_rows(const Binding *binding, int64_t experts) {
  for (int i = 0; i < binding->descriptor->tensor_count; i++) {
    const fp8c_tensor *input = binding->descriptor->tensors[i];
    if (input->role != FP8C_INPUT || input->rank < 2 || (!input->shape[0].powers && input->shape[0].factor == experts))
      continue;
    int64_t rows = 1;
    for (int axis = 0; axis < input->rank - 1; axis++)
      rows *= extent_evaluate(input->shape[axis], binding->dimensions);
    return rows;
  }
  return experts;
}

// The title shows the guess.
static void fill_indices(Benchmark *benchmark, int tensor) {
  const Binding *binding = &benchmark->binding;
  const fp8c_tensor *indices = binding->descriptor->tensors[tensor];
  int64_t experts = guess_experts(binding, indices), count = (int64_t)(binding->bytes[tensor] / sizeof(int32_t));
  if (experts)
    text_print(&benchmark->title, ", %s for %" PRId64 " experts", indices->name, experts);
  experts = MAX(experts, 1);
  int64_t rows = guess_rows(binding, experts);
  bool are_ends = indices->rank == 1 && !indices->shape[0].powers && count == experts;
  unsigned short seed[3] = {(unsigned short)tensor, 1, 2};
  for (int64_t i = 0; i < count; i++)
    ((int32_t *)binding->data[tensor])[i] = (int32_t)(are_ends ? rows * (i + 1) / experts : nrand48(seed) % experts);
}

// The last open dimension takes the default token count, and the others 1.
static bool make_inputs(Context *context, Benchmark *benchmark) {
  const fp8c_descriptor *descriptor = benchmark->loaded->descriptor;
  int64_t fallback = benchmark->loaded->on_gpu ? GPU_DEFAULT_TOKENS : HOST_DEFAULT_TOKENS;
  for (int i = 0; i < descriptor->dimension_count; i++) {
    int64_t *size = &benchmark->binding.dimensions[i];
    *size = *size >= 0 ? *size : i == descriptor->dimension_count - 1 ? fallback : 1;
    text_print(&benchmark->title, ", %s = %" PRId64, descriptor->dimension_names[i], *size);
  }
  if (!binding_allocate(context, &benchmark->binding))
    return false;
  double bytes = 1;
  for (int i = 0; i < descriptor->tensor_count; i++) {
    bytes += (double)benchmark->binding.bytes[i];
    if (tensor_is_read(descriptor->tensors[i]) && descriptor->tensors[i]->type == FP8C_I32)
      fill_indices(benchmark, i);
    else if (tensor_is_read(descriptor->tensors[i]))
      fill_randomly(context->arena, (DType)descriptor->tensors[i]->type, benchmark->binding.data[i],
                    benchmark->binding.bytes[i]);
  }
  benchmark->copy_count = benchmark->loaded->on_gpu ? (int)MIN(ceil(ROTATED_BYTES / bytes) + 1, MOST_COPIES) : 1;
  for (int i = 0; i < benchmark->copy_count; i++)
    if (!loaded_model_prepare_call(benchmark->loaded, &benchmark->binding, &benchmark->copies[i]))
      return false;
  return true;
}

static int observe(void *context, const fp8c_launch *launch) {
  Benchmark *benchmark = context;
  Arena *arena = benchmark->loaded->context->arena;
  benchmark->first_index = benchmark->launches.count ? benchmark->first_index : launch->index;
  int place = launch->index - benchmark->first_index;
  if (place == benchmark->launches.count) {
    fp8c_launch kept = *launch;
    kept.index = place;
    kept.gemm_key = launch->gemm_key ? arena_format(arena, "%s", launch->gemm_key) : NULL;
    PUSH(arena, benchmark->launches, kept);
  }
  return benchmark->chosen == EVERY_LAUNCH ||
         (benchmark->leading_up ? place < benchmark->chosen : place == benchmark->chosen);
}

static bool enqueue_call(void *context, int repetition, void *stream) {
  Benchmark *benchmark = context;
  fp8c_call call = benchmark->copies[repetition % benchmark->copy_count];
  call.stream = stream;
  call.before_launch = observe;
  call.context = benchmark;
  call.gemm_candidate = benchmark->gemm_candidate;
  return loaded_model_step(benchmark->loaded, call);
}

// Runs the launches before the chosen one, to make its operands again: later launches have reused their memory.
static bool lead_up_to(Benchmark *benchmark, int chosen) {
  bool ok = true;
  benchmark->chosen = chosen;
  benchmark->leading_up = true;
  for (int i = 0; ok && chosen != EVERY_LAUNCH && i < benchmark->copy_count; i++)
    ok = enqueue_call(benchmark, i, NULL);
  benchmark->leading_up = false;
  return ok;
}

bool benchmark_time(Benchmark *benchmark, int chosen, double *seconds) {
  bool brief = chosen == EVERY_LAUNCH || benchmark->launches.items[chosen].flops < LONG_GEMM_FLOPS;
  int rounds = benchmark->loaded->on_gpu && brief
                   ? (LEAST_GPU_REPETITIONS + benchmark->copy_count - 1) / benchmark->copy_count
                   : 1;
  return (chosen == benchmark->chosen || lead_up_to(benchmark, chosen)) &&
         stopwatch_seconds(benchmark->loaded, &(Work){enqueue_call, benchmark, rounds * benchmark->copy_count},
                           seconds);
}

static bool set_up(Context *context, Benchmark *benchmark) {
  LoadedModel *loaded = benchmark->loaded;
  char device[128] = "the host";
  if (loaded->on_gpu && !CALL_DRIVER(loaded, cuDeviceGetName, device, sizeof device, loaded->driver.device))
    return false;
  text_print(&benchmark->title, "%s on %s", loaded->descriptor->graph_name, device);
  return make_inputs(context, benchmark) && benchmark_time(benchmark, EVERY_LAUNCH, &benchmark->whole_seconds);
}

bool benchmark_use(Context *context, const Options *options, bool (*user)(Benchmark *, const Options *)) {
  LoadedModel loaded;
  Benchmark benchmark = {.loaded = &loaded, .title = text_new(context->arena)};
  bool ok = loaded_model_load(context, options->model, &loaded) &&
            binding_start(context, loaded.descriptor, options->instantiation.defines, &benchmark.binding) &&
            loaded_model_open(&loaded) && set_up(context, &benchmark) && user(&benchmark, options);
  loaded_model_close(&loaded);
  return ok;
}
