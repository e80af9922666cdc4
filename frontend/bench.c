// fp8c bench
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "codegen/file.h"
#include "frontend/commands.h"
#include "frontend/stopwatch.h"
#include "runtime/layout.h"

enum {
  EVERY_LAUNCH = -1,
  MOST_COPIES = 32,
  LEAST_GPU_REPETITIONS = 12,
  DISTINCT_VALUES = 1000003,
  GPU_DEFAULT_TOKENS = 8192,
  HOST_DEFAULT_TOKENS = 16,
};
#define ROTATED_BYTES 400e6 // Several times L2, so that no launch finds its inputs there from the last repetition.

typedef struct {
  LoadedModel *loaded;
  Binding binding;
  fp8c_call copies[MOST_COPIES];
  int copy_count;
  LIST(fp8c_launch) launches;
  int chosen;
} Bench;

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
static bool make_inputs(Context *context, Bench *bench, Text *report) {
  const fp8c_descriptor *descriptor = bench->loaded->descriptor;
  int64_t fallback = bench->loaded->on_gpu ? GPU_DEFAULT_TOKENS : HOST_DEFAULT_TOKENS;
  for (int i = 0; i < descriptor->dimension_count; i++) {
    int64_t *size = &bench->binding.dimensions[i];
    *size = *size >= 0 ? *size : i == descriptor->dimension_count - 1 ? fallback : 1;
    text_print(report, ", %s = %" PRId64, descriptor->dimension_names[i], *size);
  }
  if (!binding_allocate(context, &bench->binding))
    return false;
  double bytes = 1;
  for (int i = 0; i < descriptor->tensor_count; i++) {
    bytes += (double)bench->binding.bytes[i];
    if (tensor_is_read(descriptor->tensors[i]))
      fill_randomly(context->arena, (DType)descriptor->tensors[i]->type, bench->binding.data[i],
                    bench->binding.bytes[i]);
  }
  bench->copy_count = bench->loaded->on_gpu ? (int)MIN(ceil(ROTATED_BYTES / bytes) + 1, MOST_COPIES) : 1;
  for (int i = 0; i < bench->copy_count; i++)
    if (!loaded_model_prepare_call(bench->loaded, &bench->binding, &bench->copies[i]))
      return false;
  return true;
}

static int observe(void *context, const fp8c_launch *launch) {
  Bench *bench = context;
  if (launch->index == bench->launches.count)
    PUSH(bench->loaded->context->arena, bench->launches, *launch);
  return bench->chosen == EVERY_LAUNCH || bench->chosen == launch->index;
}

static bool enqueue_call(void *context, int repetition, void *stream) {
  Bench *bench = context;
  fp8c_call call = bench->copies[repetition % bench->copy_count];
  call.stream = stream;
  call.before_launch = observe;
  call.context = bench;
  return loaded_model_step(bench->loaded, call);
}

static bool time_launches(Bench *bench, int chosen, double *seconds) {
  int rounds = bench->loaded->on_gpu ? (LEAST_GPU_REPETITIONS + bench->copy_count - 1) / bench->copy_count : 1;
  bench->chosen = chosen;
  return stopwatch_seconds(bench->loaded, &(Work){enqueue_call, bench, rounds * bench->copy_count}, seconds);
}

static void print_row(Text *report, const fp8c_launch *launch, double seconds, double bandwidth) {
  double bytes = launch->bytes_read + launch->bytes_written;
  text_print(report, "%10.1f %10.2f %10.1f %8.0f%%  %s %s", 1e6 * seconds, 1e-6 * bytes, 1e6 * bytes / bandwidth,
             seconds > 0 ? 100 * bytes / bandwidth / seconds : 0, launch->kind, launch->name);
  if (launch->flops > 0 && seconds > 0)
    text_print(report, " (%.3g TFLOP/s)", 1e-12 * launch->flops / seconds);
  text_print(report, "\n");
}

static bool measure(Context *context, Bench *bench) {
  LoadedModel *loaded = bench->loaded;
  char device[128] = "the host";
  double bandwidth, whole_seconds, seconds;
  if (loaded->on_gpu && !CALL_DRIVER(loaded, cuDeviceGetName, device, sizeof device, loaded->driver.device))
    return false;
  Text report = text_new(context->arena);
  text_print(&report, "%s on %s", loaded->descriptor->graph_name, device);
  if (!make_inputs(context, bench, &report) || !stopwatch_bandwidth(loaded, &bandwidth) ||
      !time_launches(bench, EVERY_LAUNCH, &whole_seconds))
    return false;
  text_print(&report, "; a streaming copy moves %.0f GB/s\n%10s %10s %10s %9s  launch\n", 1e-9 * bandwidth, "us", "MB",
             "floor us", "of floor");
  fp8c_launch whole = {.kind = "the whole", .name = "call"};
  for (int i = 0; i < bench->launches.count; i++) {
    if (!time_launches(bench, i, &seconds))
      return false;
    print_row(&report, &bench->launches.items[i], seconds, bandwidth);
    whole.bytes_read += bench->launches.items[i].bytes_read;
    whole.bytes_written += bench->launches.items[i].bytes_written;
  }
  print_row(&report, &whole, whole_seconds, bandwidth);
  if (loaded->descriptor->fallback_gemms(loaded->model))
    text_print(&report, "cuBLASLt refused a GEMM, so a much slower kernel ran it.\n");
  return file_write(context, "-", report.data, report.length);
}

bool command_bench(Context *context, const Options *options) {
  LoadedModel loaded;
  Bench bench = {.loaded = &loaded};
  bool ok = loaded_model_load(context, options->model, &loaded) &&
            binding_start(context, loaded.descriptor, options->instantiation.defines, &bench.binding) &&
            loaded_model_open(&loaded) && measure(context, &bench);
  loaded_model_close(&loaded);
  return ok;
}
