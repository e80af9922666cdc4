#include "frontend/parser/load.h"

#include <string.h>

#include "frontend/parser/lint.h"
#include "frontend/parser/parse.h"
#include "ir/base/embed.h"
#include "ir/base/file.h"
#include "ir/syntax/intrinsics.h"
#include "passes/user_rules.h"

EMBED(functions_ir, "frontend/library/functions.ir");
EMBED(gradients_ir, "frontend/library/gradients.ir");
EMBED(recipes_ir, "frontend/library/recipes.ir");

const Module *load_library(Context *context) {
  const char *names[] = {"<functions>", "<gradients>", "<recipes>"},
             *texts[] = {functions_ir, gradients_ir, recipes_ir};
  Module *library = module_new(context->arena, intrinsics_module(context));
  for (int i = 0; i < COUNT_OF(texts); i++) {
    Source *source = NEW(context->arena, Source);
    *source = (Source){names[i], texts[i], strlen(texts[i]), true};
    if (!parse_source(context, source, library))
      return NULL;
  }
  return library;
}

Elaborator *load_graph(Context *context, const Module *library, const Source *source, const Instantiation *choices) {
  Module *module = module_new(context->arena, library);
  if (!library || !parse_source(context, source, module))
    return NULL;
  lint_module(context, module, choices->defines);
  return graph_instantiate(context, source, module, choices);
}

const Source *load_source(Context *context, const char *path) {
  Bytes text;
  if (!file_read(context, path, MAX_SOURCE_BYTES, &text))
    return NULL;
  bytes_skip_byte_order_mark(&text);
  Source *source = NEW(context->arena, Source);
  *source = (Source){path, text.data, text.bytes, false};
  return source;
}

bool load_rules(Context *context, const Module *library, const char *path, Module *rules) {
  const Source *source = load_source(context, path);
  Module *module = module_new(context->arena, library);
  if (!source || !library || !parse_source(context, source, module))
    return false;
  lint_module(context, module, (DefineList){0});
  return user_rules_add(context, rules, module);
}

static bool check_switch(Context *context, const Module *rules, const char *name) {
  Suggestion suggestion = {.misspelt = name};
  for (int i = 0; i < pass_count; i++)
    suggestion_consider(&suggestion, passes[i].name);
  EACH (rule, rules->rules)
    suggestion_consider(&suggestion, rule->name.text);
  return user_rules_find(rules, name) || fail_usage(context, "unknown pass or rule '%s' (see --list-passes)%s", name,
                                                    suggestion_text(context->arena, &suggestion));
}

bool load_pipeline(Context *context, const Options *options, Pipeline *pipeline) {
  *pipeline = (Pipeline){.choices = &options->passes, .library = load_library(context), .parse = parse_source};
  if (!(pipeline->source = load_source(context, options->model)) ||
      !(pipeline->elaborator = load_graph(context, pipeline->library, pipeline->source, &options->instantiation)))
    return false;
  pipeline->graph = pipeline->elaborator->graph;
  bool ok = user_rules_add(context, &pipeline->users_rules, pipeline->elaborator->users_module);
  EACH (path, options->rule_files)
    ok = ok && load_rules(context, pipeline->library, *path, &pipeline->users_rules);
  EACH (named, options->passes.rule_switches)
    ok = ok && check_switch(context, &pipeline->users_rules, named->name);
  return ok;
}
