// The pass table and the driver that runs it.
#pragma once

#include "ir/tables/target.h"
#include "passes/fusion/scheduler.h"
#include "passes/training/autodiff.h"
#include "passes/training/split_backward.h"

enum { MAX_PASSES = 32 };

typedef enum { SWITCH_DEFAULT, SWITCH_ON, SWITCH_OFF } Switch;

typedef struct {
  const char *name;
  Switch choice;
} RuleSwitch;

typedef struct {
  bool minimal;                   // -O0
  LIST(RuleSwitch) rule_switches; // Each -f that names no pass, and so should name a user's rule.
  Switch switches[MAX_PASSES];
  bool print_after[MAX_PASSES];
  GradientChoices gradients;
  Recompute recompute;
} PassChoices;

typedef struct {
  const Source *source;
  Elaborator *elaborator;
  Graph *graph;
  const PassChoices *choices;
  const Module *library;
  Module users_rules;
  bool (*parse)(Context *context, const Source *source, Module *module); // Reads rule files.
  Capabilities capabilities;                                             // What all of the targets can do.
  // What the passes decide for later stages.
  Fusions fusions;
  bool reuse_buffers;
} Pipeline;

typedef struct Pass {
  const char *name;
  bool (*run)(Pipeline *pipeline, const struct Pass *pass);
  bool optional;
  const char *rules; // The text of its rule file.
  Fusions allows;    // What the scheduler may do if this pass is on.
  const char *summary;
} Pass;

extern const Pass passes[];
extern const int pass_count;

// The index in `passes`, or -1.
int pass_find(const char *name);
// NULL after an error.
const Module *pass_parse_rules(const Pipeline *pipeline, const Pass *pass);

typedef void AfterPass(void *state, const Pipeline *pipeline, int pass, bool was_off);
// Runs and verifies each pass that is on.
bool passes_run(Pipeline *pipeline, AfterPass *after, void *state);
// Runs only the passes that the interpreter needs: differentiation, and no optimisation.
bool passes_run_for_meaning(Pipeline *pipeline);
