#include "frontend/execution/benchmark.h"

#include <inttypes.h>
#include <math.h>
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

// The last open dimension takes the default token count, and the others 1.
static bool make_inputs(Context *context, Rig *rig) {
  const fp8c_descriptor *descriptor = rig->loaded->descriptor;
  int64_t fallback = rig->loaded->on_gpu ? GPU_DEFAULT_TOKENS : HOST_DEFAULT_TOKENS;
  for (int i = 0; i < descriptor->dimension_count; i++) {
    int64_t *size = &rig->binding.dimensions[i];
    *size = *size >= 0 ? *size : i == descriptor->dimension_count - 1 ? fallback : 1;
    text_print(&rig->title, ", %s = %" PRId64, descriptor->dimension_names[i], *size);
  }
  if (!binding_allocate(context, &rig->binding))
    return false;
  double bytes = 1;
  for (int i = 0; i < descriptor->tensor_count; i++) {
    bytes += (double)rig->binding.bytes[i];
    if (tensor_is_read(descriptor->tensors[i]))
      fill_randomly(context->arena, (DType)descriptor->tensors[i]->type, rig->binding.data[i], rig->binding.bytes[i]);
  }
  rig->copy_count = rig->loaded->on_gpu ? (int)MIN(ceil(ROTATED_BYTES / bytes) + 1, MOST_COPIES) : 1;
  for (int i = 0; i < rig->copy_count; i++)
    if (!loaded_model_prepare_call(rig->loaded, &rig->binding, &rig->copies[i]))
      return false;
  return true;
}

static int observe(void *context, const fp8c_launch *launch) {
  Rig *rig = context;
  Arena *arena = rig->loaded->context->arena;
  rig->first_index = rig->launches.count ? rig->first_index : launch->index;
  int place = launch->index - rig->first_index;
  if (place == rig->launches.count) {
    fp8c_launch kept = *launch;
    kept.index = place;
    kept.gemm_key = launch->gemm_key ? arena_format(arena, "%s", launch->gemm_key) : NULL;
    PUSH(arena, rig->launches, kept);
  }
  return rig->chosen == EVERY_LAUNCH || (rig->leading_up ? place < rig->chosen : place == rig->chosen);
}

static bool enqueue_call(void *context, int repetition, void *stream) {
  Rig *rig = context;
  fp8c_call call = rig->copies[repetition % rig->copy_count];
  call.stream = stream;
  call.before_launch = observe;
  call.context = rig;
  call.gemm_candidate = rig->gemm_candidate;
  return loaded_model_step(rig->loaded, call);
}

// Later launches reuse the memory of this one's operands, so the earlier ones make them again.
static bool lead_up_to(Rig *rig, int chosen) {
  bool ok = true;
  rig->chosen = chosen;
  rig->leading_up = true;
  for (int i = 0; ok && chosen != EVERY_LAUNCH && i < rig->copy_count; i++)
    ok = enqueue_call(rig, i, NULL);
  rig->leading_up = false;
  return ok;
}

bool rig_time(Rig *rig, int chosen, double *seconds) {
  bool brief = chosen == EVERY_LAUNCH || rig->launches.items[chosen].flops < LONG_GEMM_FLOPS;
  int rounds = rig->loaded->on_gpu && brief ? (LEAST_GPU_REPETITIONS + rig->copy_count - 1) / rig->copy_count : 1;
  return (chosen == rig->chosen || lead_up_to(rig, chosen)) &&
         stopwatch_seconds(rig->loaded, &(Work){enqueue_call, rig, rounds * rig->copy_count}, seconds);
}

static bool set_up(Context *context, Rig *rig) {
  LoadedModel *loaded = rig->loaded;
  char device[128] = "the host";
  if (loaded->on_gpu && !CALL_DRIVER(loaded, cuDeviceGetName, device, sizeof device, loaded->driver.device))
    return false;
  text_print(&rig->title, "%s on %s", loaded->descriptor->graph_name, device);
  return make_inputs(context, rig) && rig_time(rig, EVERY_LAUNCH, &rig->whole_seconds);
}

bool rig_use(Context *context, const Options *options, bool (*user)(Rig *, const Options *)) {
  LoadedModel loaded;
  Rig rig = {.loaded = &loaded, .title = text_new(context->arena)};
  bool ok = loaded_model_load(context, options->model, &loaded) &&
            binding_start(context, loaded.descriptor, options->instantiation.defines, &rig.binding) &&
            loaded_model_open(&loaded) && set_up(context, &rig) && user(&rig, options);
  loaded_model_close(&loaded);
  return ok;
}
