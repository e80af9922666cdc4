// fp8c bench
#include "frontend/commands/commands.h"
#include "frontend/execution/benchmark.h"
#include "frontend/report/report.h"
#include "ir/base/file.h"

static void print_row(Text *report, const fp8c_launch *launch, double seconds, double bandwidth) {
  double bytes = launch->bytes_read + launch->bytes_written;
  text_print(report, "%10.1f %10.2f %10.1f %8.0f%%  %s %s", 1e6 * seconds, 1e-6 * bytes, 1e6 * bytes / bandwidth,
             seconds > 0 ? 100 * bytes / bandwidth / seconds : 0, launch->kind, launch->name);
  if (launch->flops > 0 && seconds > 0)
    text_print(report, " (%.3g TFLOP/s)", 1e-12 * launch->flops / seconds);
  text_print(report, "\n");
}

static bool report_launches(Benchmark *benchmark, const Options *options) {
  LoadedModel *loaded = benchmark->loaded;
  double bandwidth, *seconds = NEW_ARRAY(loaded->context->arena, double, benchmark->launches.count);
  if (!stopwatch_bandwidth(loaded, &bandwidth))
    return false;
  Text report = text_new(loaded->context->arena);
  text_print(&report, "%s; a streaming copy moves %.0f GB/s\n%10s %10s %10s %9s  launch\n", benchmark->title.data,
             1e-9 * bandwidth, "us", "MB", "floor us", "of floor");
  fp8c_launch whole = {.kind = "the whole", .name = "call"};
  for (int i = 0; i < benchmark->launches.count; i++) {
    if (!benchmark_time(benchmark, i, &seconds[i]))
      return false;
    print_row(&report, &benchmark->launches.items[i], seconds[i], bandwidth);
    whole.bytes_read += benchmark->launches.items[i].bytes_read;
    whole.bytes_written += benchmark->launches.items[i].bytes_written;
  }
  print_row(&report, &whole, benchmark->whole_seconds, bandwidth);
  if (loaded->descriptor->fallback_gemms(loaded->model))
    text_print(&report, "cuBLASLt refused a GEMM, so a much slower kernel ran it.\n");
  return file_write(loaded->context, "-", report.data, report.length) &&
         (!options->report || report_add_times(loaded->context, options->report,
                                               &(Times){benchmark->title.data, benchmark->launches.items, seconds,
                                                        benchmark->launches.count, bandwidth}));
}

bool command_bench(Context *context, const Options *options) {
  return benchmark_use(context, options, report_launches);
}
