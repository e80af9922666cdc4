#include "frontend/execution/readings.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/call/layout.h"

static const char *const entries[] = {"prepare", "forward", "backward"};

static double percent(uint64_t part, uint64_t whole) { return whole ? 100.0 * (double)part / (double)whole : 0; }

static void print_cast(Text *out, const fp8c_probe *probe, const fp8c_reading *reading) {
  if (!out->length)
    text_print(out, "%10s %10s %10s %10s  %-8s %-8s cast\n", "amax", "scale", "saturated", "flushed", "type", "in");
  text_print(out, "%10.4g %10.4g %9.3g%% %9.3g%%  %-8s %-8s %s (%s:%d)\n", reading->amax, 1 / reading->inverse_scale,
             percent(reading->saturated, reading->elements), percent(reading->flushed, reading->elements),
             dtypes[probe->value->type].name, entries[probe->entry], probe->value->name, probe->file, probe->line);
}

static const char *coordinates_text(Arena *arena, const fp8c_tensor *value, const int64_t *dimensions, uint64_t index) {
  const char *coordinates = "";
  for (int axis = value->rank - 1; axis >= 0; axis--) {
    uint64_t size = (uint64_t)MAX(extent_evaluate(value->shape[axis], dimensions), 1);
    coordinates = arena_format(arena, "%" PRIu64 "%s%s", index % size, *coordinates ? ", " : "", coordinates);
    index /= size;
  }
  return value->rank ? arena_format(arena, "[%s]", coordinates) : "";
}

NonFinites readings_find_non_finite(Arena *arena, const fp8c_descriptor *descriptor, const int64_t *dimensions,
                                    const fp8c_reading *readings) {
  NonFinites found = {0};
  for (int i = 0; i < descriptor->probe_count; i++) {
    const fp8c_tensor *value = descriptor->probes[i]->value;
    if (readings[i].first_infinity && !found.count)
      PUSH(arena, found,
           (NonFinite){i, "infinity", coordinates_text(arena, value, dimensions, ~readings[i].first_infinity)});
    if (readings[i].first_nan) { // What comes after a NaN tells nothing more.
      PUSH(arena, found, (NonFinite){i, "NaN", coordinates_text(arena, value, dimensions, ~readings[i].first_nan)});
      break;
    }
  }
  return found;
}

static void print_non_finite(Text *out, const fp8c_probe *probe, const NonFinite *finding) {
  bool is_input = text_equal(probe->operation, "input");
  text_print(out, "%s%s:%d:%d: %s: in %s, the first %s is %s%s, %s %s", out->length ? "\n" : "", probe->file,
             probe->line, probe->column, out->length ? "note" : "error", entries[probe->entry], finding->what,
             probe->value->name, finding->coordinates, is_input ? "an" : "made by", probe->operation);
}

bool readings_report(Context *context, const Options *options, const fp8c_descriptor *descriptor,
                     const int64_t *dimensions, const fp8c_reading *readings) {
  Text table = text_new(context->arena), error = text_new(context->arena);
  for (int i = 0; i < descriptor->probe_count; i++)
    if (descriptor->probes[i]->kind == FP8C_CAST)
      print_cast(&table, descriptor->probes[i], &readings[i]);
  fputs(table.data, text_equal(options->output, "-") ? stderr : stdout);
  NonFinites found = readings_find_non_finite(context->arena, descriptor, dimensions, readings);
  EACH (finding, found)
    print_non_finite(&error, descriptor->probes[finding->probe], finding);
  context->error = found.count ? error.data : NULL;
  return !found.count;
}
