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

static const char *element_text(Arena *arena, const fp8c_tensor *value, const int64_t *dimensions, uint64_t index) {
  const char *coordinates = "";
  for (int axis = value->rank - 1; axis >= 0; axis--) {
    uint64_t size = (uint64_t)MAX(extent_evaluate(value->shape[axis], dimensions), 1);
    coordinates = arena_format(arena, "%" PRIu64 "%s%s", index % size, *coordinates ? ", " : "", coordinates);
    index /= size;
  }
  return value->rank ? arena_format(arena, "%s[%s]", value->name, coordinates) : value->name;
}

static void print_finding(Text *out, const fp8c_probe *probe, const char *what, const char *element) {
  bool is_input = text_equal(probe->operation, "input");
  text_print(out, "%s%s:%d:%d: %s: in %s, the first %s is %s, %s %s", out->length ? "\n" : "", probe->file, probe->line,
             probe->column, out->length ? "note" : "error", entries[probe->entry], what, element,
             is_input ? "an" : "made by", probe->operation);
}

bool readings_report(Context *context, const Options *options, const fp8c_descriptor *descriptor,
                     const int64_t *dimensions, const fp8c_reading *readings) {
  Text table = text_new(context->arena), findings = text_new(context->arena);
  bool found[2] = {false, false};
  for (int i = 0; i < descriptor->probe_count; i++) {
    const fp8c_probe *probe = descriptor->probes[i];
    if (probe->kind == FP8C_CAST)
      print_cast(&table, probe, &readings[i]);
    // Once there is a NaN, later infinities tell nothing.
    uint64_t firsts[] = {found[1] ? 0 : readings[i].first_infinity, readings[i].first_nan};
    for (int is_nan = 0; is_nan < 2; is_nan++)
      if (firsts[is_nan] && !found[is_nan]) {
        found[is_nan] = true;
        print_finding(&findings, probe, is_nan ? "NaN" : "infinity",
                      element_text(context->arena, probe->value, dimensions, ~firsts[is_nan]));
      }
  }
  fputs(table.data, text_equal(options->output, "-") ? stderr : stdout);
  context->error = findings.length ? findings.data : NULL;
  return !findings.length;
}
