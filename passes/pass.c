#include "passes/pass.h"

#include <string.h>

#include "ir/embed.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "passes/predicates.h"
#include "passes/rewrite.h"

EMBED(simplify_rules, "passes/rules/simplify.rules");
EMBED(scaled_gemm_rules, "passes/rules/scaled-gemm.rules");
EMBED(lower_rules, "passes/rules/lower.rules");
EMBED(transpose_rules, "passes/rules/fuse-transpose.rules");
EMBED(amax_rules, "passes/rules/two-stage-amax.rules");

const Module *pass_parse_rules(const Pipeline *pipeline, const Pass *pass) {
  Context *context = pipeline->graph->context;
  Source *source = NEW(context->arena, Source);
  *source = (Source){arena_format(context->arena, "<%s>", pass->name), pass->rules, strlen(pass->rules), true};
  Module *rules = module_new(context->arena, predicates_module(context, pipeline->library));
  return pipeline->parse(context, source, rules) ? rules : NULL;
}

static bool apply_rules(Pipeline *pipeline, const Pass *pass) {
  const Module *rules = pass_parse_rules(pipeline, pass);
  Fact facts[] = {{"target_has_row_scales", pipeline->target_has_row_scales}};
  return rules && rewrite_graph(pipeline->graph, rules, facts, COUNT_OF(facts), NULL);
}

// Kernels are grouped once, with everything that is allowed by then: one fusion often makes room for another.
static bool allow_fusion(Pipeline *pipeline, const Pass *pass) {
  pipeline->fusions |= pass->allows;
  return !pass->rules || apply_rules(pipeline, pass);
}

static bool place_copies(Pipeline *pipeline, const Pass *pass) {
  (void)pass;
  return storage_place_copies(pipeline->graph);
}

static bool allow_reuse(Pipeline *pipeline, const Pass *pass) {
  (void)pass;
  pipeline->reuse_buffers = true;
  return true;
}

#define OPTIONAL true
#define REQUIRED false

// clang-format off
const Pass passes[] = {
  {"simplify",       apply_rules,  OPTIONAL, "exact algebra: clamps before saturating casts, double transposes, cast chains", simplify_rules, 0},
  {"scaled-gemm",    apply_rules,  OPTIONAL, "turn a matmul of two dequantised FP8 values into a scaled_matmul", scaled_gemm_rules, 0},
  {"lower",          apply_rules,  REQUIRED, "widen or split the GEMMs that cuBLASLt cannot take on these targets", lower_rules, 0},
  {"fuse-transpose", allow_fusion, OPTIONAL, "write the plain and the transposed copy from one read", transpose_rules, FUSE_TRANSPOSE},
  {"two-stage-amax", apply_rules,  OPTIONAL, "split max(abs(x)) into row maxima and their maximum", amax_rules, 0},
  {"place-copies",   place_copies, REQUIRED, "copy the inputs and outputs that a GEMM needs padded", NULL, 0},
  {"fuse-producers", allow_fusion, OPTIONAL, "compute norms and activations inside the kernel that casts or reduces them", NULL, FUSE_PRODUCERS},
  {"fuse-amax-cast", allow_fusion, OPTIONAL, "take an amax in the kernel that casts, unless the scale depends on it", NULL, FUSE_AMAX_CAST},
  {"reuse-buffers",  allow_reuse,  OPTIONAL, "let dead intermediates share workspace", NULL, 0},
};
// clang-format on

const int pass_count = COUNT_OF(passes);
_Static_assert(COUNT_OF(passes) <= MAX_PASSES, "PassChoices has a slot for each pass");

int pass_find(const char *name) {
  for (int i = 0; i < pass_count; i++)
    if (text_equal(passes[i].name, name))
      return i;
  return -1;
}

static void print_after(const Pipeline *pipeline, int pass, bool off, Text *dumps) {
  Graph *graph = pipeline->graph;
  text_print(dumps, "# After %s%s\n", passes[pass].name, off ? " (switched off)" : "");
  if (pass >= pass_find("place-copies"))
    schedule_print(dumps, schedule_build(graph, pipeline->fusions));
  else
    graph_print(dumps, graph, graph_name_nodes(graph, NULL), NULL);
}

bool passes_run(Pipeline *pipeline, const PassChoices *choices, Text *dumps) {
  for (int i = 0; i < pass_count; i++) {
    Switch choice = choices->switches[i];
    bool off = passes[i].optional && (choice == SWITCH_OFF || (choice == SWITCH_DEFAULT && choices->minimal));
    if (!off && !(passes[i].run(pipeline, &passes[i]) && graph_verify(pipeline->graph, passes[i].name)))
      return false;
    if (choices->print_after[i])
      print_after(pipeline, i, off, dumps);
  }
  return true;
}
