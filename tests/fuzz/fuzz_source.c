// Fuzzes models and their rules, as far as the plan. The input's length picks the flags.
#include <stdlib.h>
#include <string.h>

#include "codegen/plan/build.h"

#include "frontend/parser/load.h"
#include "frontend/parser/parse.h"
#include "ir/graph/remark.h"
#include "passes/fusion/explain.h"
#include "passes/user_rules.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void ignore_pass(void *state, const Pipeline *pipeline, int pass, bool was_off) {
  (void)state, (void)pipeline, (void)pass, (void)was_off;
}

static bool plan(Context *context, const Module *library, const Source *source) {
  static const char *const recipes[] = {"none", "tensorwise", "delayed", "rowwise", "blockwise"};
  size_t size = source->length;
  Instantiation choices = {.recipe = recipes[size % COUNT_OF(recipes)], .trains = size % 2};
  Pipeline pipeline = {.elaborator = load_graph(context, library, source, &choices),
                       .choices = &(PassChoices){.minimal = size % 7 == 0},
                       .library = library,
                       .parse = parse_source,
                       .capabilities = known_targets[size % 11 % TARGET_COUNT].capabilities};
  if (!pipeline.elaborator)
    return false;
  pipeline.graph = pipeline.elaborator->graph;
  pipeline.graph->remarks = NEW(context->arena, Remarks);
  if (!user_rules_add(context, &pipeline.users_rules, pipeline.elaborator->users_module) ||
      !passes_run(&pipeline, ignore_pass, NULL))
    return false;
  Schedule *schedule = schedule_build(pipeline.graph, pipeline.fusions);
  schedule_explain(schedule);
  return plan_build(schedule, pipeline.reuse_buffers, (Instruments){size % 3 == 0, size % 3 == 0, false});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static Arena lasting;
  static const Module *library;
  library = library ? library : load_library(&(Context){.arena = &lasting});
  Arena arena = {0};
  Context context = {.arena = &arena};
  Source source = {"fuzz.ir", arena_copy(&arena, data, size), size, false};
  bool planned = plan(&context, library, &source);
  const char *message = context.error ? strstr(context.error, "error: ") : NULL;
  if (planned == !!context.error || (message && strstr(message, "error: internal error") == message))
    abort();
  arena_release(&arena);
  return 0;
}
