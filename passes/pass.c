#include "passes/pass.h"

#include <string.h>

#include "ir/base/embed.h"
#include "ir/typecheck/verify.h"
#include "passes/experts/sort_once.h"
#include "passes/gemm/epilogue.h"
#include "passes/rewrite/predicates.h"
#include "passes/rewrite/rewrite.h"

EMBED(common_rules, "passes/rules/common.rules");
EMBED(split_rules, "passes/rules/split-gemm-scales.rules");
EMBED(simplify_rules, "passes/rules/simplify.rules");
EMBED(scaled_gemm_rules, "passes/rules/scaled-gemm.rules");
EMBED(lower_rules, "passes/rules/lower.rules");
EMBED(transpose_rules, "passes/rules/fuse-transpose.rules");
EMBED(amax_rules, "passes/rules/two-stage-amax.rules");
EMBED(reduction_rules, "passes/rules/split-reductions.rules");

static const Module *parse_builtin(const Pipeline *pipeline, const Module *parent, const char *name, const char *text) {
  Context *context = pipeline->graph->context;
  Source *source = NEW(context->arena, Source);
  *source = (Source){arena_format(context->arena, "<%s>", name), text, strlen(text), true};
  Module *module = module_new(context->arena, parent);
  return parent && pipeline->parse(context, source, module) ? module : NULL;
}

const Module *pass_parse_rules(const Pipeline *pipeline, const Pass *pass) {
  const Module *predicates = predicates_module(pipeline->graph->context, pipeline->library);
  return parse_builtin(pipeline, parse_builtin(pipeline, predicates, "common", common_rules), pass->name, pass->rules);
}

static bool is_off(const PassChoices *choices, Switch choice) {
  return choice == SWITCH_OFF || (choice == SWITCH_DEFAULT && choices->minimal);
}

static bool is_forced(const Pipeline *pipeline, const Pass *pass) {
  return pipeline->choices->switches[pass - passes] == SWITCH_ON;
}

static bool apply_rules(Pipeline *pipeline, const Pass *pass) {
  const Module *rules = pass_parse_rules(pipeline, pass);
  Fact facts[] = {{"target_has_row_scales", pipeline->capabilities & ROW_SCALES},
                  {"target_has_block_scales", pipeline->capabilities & BLOCK_SCALES},
                  {"generates_gemms", pipeline->fusions & GENERATE_GEMMS},
                  {"forced", is_forced(pipeline, pass)}};
  Remark on_firing = {pass->optional ? REMARK_APPLIED : REMARK_NOTE, .pass = pass->name};
  return rules && rewrite_graph(pipeline->graph, &(Rewriting){rules, facts, COUNT_OF(facts), .on_firing = on_firing});
}

static bool apply_users_rules(Pipeline *pipeline, const Pass *pass) {
  (void)pass;
  const PassChoices *choices = pipeline->choices;
  Module chosen = {0};
  EACH (rule, pipeline->users_rules.rules) {
    Switch choice = SWITCH_DEFAULT;
    EACH (named, choices->rule_switches)
      choice = text_equal(named->name, rule->name.text) ? named->choice : choice;
    if (!is_off(choices, choice))
      PUSH(pipeline->graph->arena, chosen.rules, *rule);
  }
  return !chosen.rules.count || rewrite_graph(pipeline->graph, &(Rewriting){&chosen, .on_firing.kind = REMARK_APPLIED});
}

static bool differentiate(Pipeline *pipeline, const Pass *pass) {
  (void)pass;
  return !pipeline->graph->trains || autodiff(pipeline->elaborator, pipeline->library, &pipeline->choices->gradients);
}

static bool keep_rows_sorted(Pipeline *pipeline, const Pass *pass) {
  (void)pass;
  return sort_once(pipeline->graph);
}

static bool absorb_adds(Pipeline *pipeline, const Pass *pass) {
  return absorb_epilogues(pipeline->graph, !(pipeline->fusions & GENERATE_GEMMS) || is_forced(pipeline, pass));
}

static bool split_passes(Pipeline *pipeline, const Pass *pass) {
  (void)pass;
  return !pipeline->graph->trains || split_backward(pipeline->graph, pipeline->choices->recompute);
}

// Kernels are grouped once, with everything that is allowed by then: one fusion often makes room for another.
static bool allow_fusion(Pipeline *pipeline, const Pass *pass) {
  pipeline->fusions |= pass->allows;
  return !pass->rules || apply_rules(pipeline, pass);
}

static bool allow_generating(Pipeline *pipeline, const Pass *pass) {
  return !(pipeline->capabilities & WGMMA) || allow_fusion(pipeline, pass);
}

static bool allow_epilogues(Pipeline *pipeline, const Pass *pass) {
  pipeline->fusions |= is_forced(pipeline, pass) ? FORCE_GEMM_CONSUMERS : 0;
  return allow_fusion(pipeline, pass);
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

// A new pass's name needs a hyphen: then no user's rule can have it.
// clang-format off
const Pass passes[] = {
  {"differentiate",      differentiate, REQUIRED, NULL,              0,
   "with --train, add the gradients to the graph"},
  {"user-rules",         apply_users_rules, REQUIRED, NULL,          0,
   "apply the model's own rules, and those of --rules; -fno-RULE switches one off"},
  {"sort-once",          keep_rows_sorted, OPTIONAL, NULL,           0,
   "keep rows in their experts' order from one linear to the next"},
  {"simplify",           apply_rules,   OPTIONAL, simplify_rules,    0,
   "exact algebra: clamps before saturating casts, double transposes, cast chains"},
  {"scaled-gemm",        apply_rules,   OPTIONAL, scaled_gemm_rules, 0,
   "turn a matmul of two dequantised FP8 values into a scaled_matmul"},
  {"generate-gemm",      allow_generating, OPTIONAL, NULL,           GENERATE_GEMMS,
   "on sm_90, give each FP8 GEMM a kernel of fp8c's own, which runs unless cuBLASLt is faster"},
  {"split-gemm-scales",  apply_rules,   OPTIONAL, split_rules,       0,
   "apply row scales after a GEMM on cuBLASLt, where that is faster; -f forces it everywhere"},
  {"lower",              apply_rules,   REQUIRED, lower_rules,       0,
   "widen or split the GEMMs that cuBLASLt cannot take on these targets"},
  {"gemm-epilogue",      absorb_adds,   OPTIONAL, NULL,              0,
   "move a bias, a residual or a gradient's accumulation into a GEMM on cuBLASLt; -f forces it"},
  {"fuse-transpose",     allow_fusion,  OPTIONAL, transpose_rules,   FUSE_TRANSPOSE,
   "write the plain and the transposed copy from one read"},
  {"two-stage-amax",     apply_rules,   OPTIONAL, amax_rules,        0,
   "split max(abs(x)) into row maxima and their maximum"},
  {"split-reductions",   apply_rules,   OPTIONAL, reduction_rules,   0,
   "reduce axes that lie on both sides of a kept one in two stages"},
  {"split-backward",     split_passes,  REQUIRED, NULL,              0,
   "with --train, choose what forward saves and what backward computes again"},
  {"place-copies",       place_copies,  REQUIRED, NULL,              0,
   "copy the inputs and outputs that cannot be used where they lie"},
  {"fuse-producers",     allow_fusion,  OPTIONAL, NULL,              FUSE_PRODUCERS,
   "compute norms and activations inside the kernel that casts or reduces them"},
  {"fuse-amax-cast",     allow_fusion,  OPTIONAL, NULL,              FUSE_AMAX_CAST,
   "take an amax in the kernel that casts, unless the scale depends on it"},
  {"fuse-gemm-consumers", allow_epilogues, OPTIONAL, NULL,           FUSE_GEMM_CONSUMERS,
   "compute what reads a generated GEMM's result inside that GEMM, where that is faster; -f forces it"},
  {"hoist-const",        allow_fusion,  OPTIONAL, NULL,              HOIST_CONSTANTS,
   "do the work on const inputs once, in prepare, unless that would store one wider"},
  {"reuse-buffers",      allow_reuse,   OPTIONAL, NULL,              0,
   "let dead intermediates share workspace"},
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

bool passes_run_for_meaning(Pipeline *pipeline) { return differentiate(pipeline, NULL); }

bool passes_run(Pipeline *pipeline, AfterPass *after, void *state) {
  for (int i = 0; i < pass_count; i++) {
    bool off = passes[i].optional && is_off(pipeline->choices, pipeline->choices->switches[i]);
    if (off)
      remark(pipeline->graph, (Remark){REMARK_MISSED, .pass = passes[i].name}, "it is switched off");
    else if (!passes[i].run(pipeline, &passes[i]) || !graph_verify(pipeline->graph, passes[i].name))
      return false;
    after(state, pipeline, i, off);
  }
  return true;
}
