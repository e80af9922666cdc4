#include "frontend/cli/clashes.h"

#include "ir/base/file.h"

static bool is_input(const Options *options, const char *path) {
  bool found = (options->model && files_are_same(path, options->model)) ||
               (options->tuning && files_are_same(path, options->tuning));
  EACH (rules, options->rule_files)
    found |= files_are_same(path, *rules);
  EACH (input, options->inputs)
    found |= files_are_same(path, *input);
  return found;
}

bool clashes_check(Context *context, const Options *options, const char *header) {
  static const char *const roles[] = {"state", "report", "header", "output"};
  const char *paths[] = {options->state, options->report, header, options->output};
  for (int i = 0; i < COUNT_OF(paths); i++) {
    if (paths[i] && is_input(options, paths[i]))
      return fail_usage(context, "the %s %s would overwrite an input", roles[i], paths[i]);
    for (int other = i + 1; paths[i] && other < COUNT_OF(paths); other++)
      if (paths[other] && files_are_same(paths[i], paths[other]))
        return fail_usage(context, "the %s and the %s are both %s", roles[i], roles[other], paths[i]);
  }
  return true;
}
