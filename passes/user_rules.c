#include "passes/user_rules.h"

#include "passes/pass.h"
#include "passes/rewrite/rewrite.h"

static bool check_pattern(Context *context, const Rule *rule, const Expr *pattern, int *ops_left) {
  const char *fault = NULL;
  if (pattern->kind == EXPR_LIST || pattern->kind == EXPR_STRING)
    fault = "a pattern cannot hold this; bind it to a name, and test that in a guard";
  else if (pattern->kind == EXPR_NAME || pattern->kind == EXPR_NUMBER || pattern->kind == EXPR_INTEGER)
    fault = pattern == rule->pattern ? "a pattern starts with an operation" : NULL;
  else if (!(*ops_left)--)
    fault = "this pattern has too many operations";
  else if (pattern->kind == EXPR_CALL && !module_find(rule->module, pattern->name.text))
    fault = "there is no such operation";
  else if (pattern->kind == EXPR_CALL && module_find(rule->module, pattern->name.text)->kind != DEFINITION_OP)
    fault = "a func is inlined before rules run, so match the operations that --print-after=differentiate shows";
  if (fault)
    return fail_at(context, pattern->where, "rule %s: %s", rule->name.text, fault);
  for (int i = 0; i < pattern->arguments.count; i++)
    if ((pattern->kind == EXPR_CALL &&
         definition_parameter_index(context, module_find(rule->module, pattern->name.text), pattern, i) < 0) ||
        !check_pattern(context, rule, pattern->arguments.items[i].value, ops_left))
      return false;
  return true;
}

const Rule *user_rules_find(const Module *all, const char *name) { return table_find(&all->rules_by_name, name); }

bool user_rules_add(Context *context, Module *all, const Module *module) {
  EACH (rule, module->rules) {
    int ops_left = LARGEST_PATTERN;
    if (pass_find(rule->name.text) >= 0 || user_rules_find(all, rule->name.text))
      return fail_at(context, rule->name.where, "a pass or another rule is already named %s", rule->name.text);
    if (!check_pattern(context, rule, rule->pattern, &ops_left))
      return false;
    PUSH(context->arena, all->rules, *rule);
    table_put(&all->rules_by_name, context->arena, rule->name.text, rule);
  }
  return true;
}
