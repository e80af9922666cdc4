// The rewrite engine and the verifier.
#include <glob.h>
#include <string.h>

#include "frontend/parser/load.h"
#include "frontend/parser/parse.h"
#include "ir/typecheck/verify.h"
#include "passes/pass.h"
#include "passes/rewrite/rewrite.h"
#include "tests/unit/unit.h"

enum { MOST_RULES = 64 };

static Source source_of(const char *text) { return (Source){"test", text, strlen(text), false}; }

// The error from applying `rule` to a small graph.
static void expect_rule_error(const char *rule, const char *cause) {
  Arena arena = {0};
  Context context = {.arena = &arena};
  const Module *library = load_library(&context);
  Source model = source_of("graph g(x: f32[4]) {\n y = exp(x)\n return y\n}"), rules = source_of(rule);
  Graph *graph = load_graph(&context, library, &model, &(Instantiation){0})->graph;
  Module *module = module_new(&arena, library);
  assert_true(parse_source(&context, &rules, module));
  assert_false(rewrite_graph(graph, &(Rewriting){.rules = module}));
  assert_non_null(strstr(context.error, cause));
  arena_release(&arena);
}

static void faulty_rules_are_named(void **state) {
  (void)state;
  expect_rule_error("rule narrows: exp(x) => cast(x, bf16)", "rule narrows: it turns f32[4] into bf16[4]");
  expect_rule_error("rule grows: exp(x) => exp(-x)", "rule grows still fires");
}

static void verifier_refuses_a_wrong_type(void **state) {
  (void)state;
  Arena arena = {0};
  Context context = {.arena = &arena};
  Source model = source_of("graph g(x: f32[4]) {\n y = exp(x)\n return y\n}");
  Graph *graph = load_graph(&context, load_library(&context), &model, &(Instantiation){0})->graph;
  assert_true(graph_verify(graph, "nothing"));
  Node wrong = *graph->outputs.items[0].node;
  wrong.dtype = DTYPE_F16;
  graph->outputs.items[0].node = graph_intern(graph, &wrong);
  assert_false(graph_verify(graph, "a faulty pass"));
  assert_non_null(strstr(context.error, "after a faulty pass"));
  arena_release(&arena);
}

static void count_firings(const Module *library, Context *context, const Pass *pass, const char *path, int *fired) {
  for (int row_scales = 0; row_scales < 2; row_scales++) {
    Pipeline pipeline = {.graph = load_graph(context, library, load_source(context, path), &(Instantiation){0})->graph,
                         .library = library,
                         .parse = parse_source};
    assert_non_null(pipeline.graph);
    Fact facts[] = {{"target_has_row_scales", row_scales},
                    {"target_has_block_scales", row_scales},
                    {"generates_gemms", false},
                    {"forced", false}};
    assert_true(rewrite_graph(pipeline.graph,
                              &(Rewriting){pass_parse_rules(&pipeline, pass), facts, COUNT_OF(facts), .fired = fired}));
  }
}

static void every_rule_fires_in_a_golden_test(void **state) {
  (void)state;
  Arena arena = {0};
  Context context = {.arena = &arena};
  const Module *library = load_library(&context);
  Pipeline empty = {.graph = graph_new(&context, ""), .library = library, .parse = parse_source};
  glob_t models;
  assert_int_equal(glob("tests/golden/passes/*.ir", 0, NULL, &models), 0);
  for (const Pass *pass = passes; pass < passes + pass_count; pass++) {
    if (!pass->rules)
      continue;
    int fired[MOST_RULES] = {0};
    const Module *rules = pass_parse_rules(&empty, pass);
    assert_in_range(rules->rules.count, 1, MOST_RULES);
    for (size_t i = 0; i < models.gl_pathc; i++)
      count_firings(library, &context, pass, models.gl_pathv[i], fired);
    for (int i = 0; i < rules->rules.count; i++)
      if (!fired[i])
        fail_msg("rule %s never fires", rules->rules.items[i].name.text);
  }
  globfree(&models);
  arena_release(&arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(faulty_rules_are_named),
                                     cmocka_unit_test(verifier_refuses_a_wrong_type),
                                     cmocka_unit_test(every_rule_fires_in_a_golden_test)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
