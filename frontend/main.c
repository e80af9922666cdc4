#include <cjson/cJSON.h>
#include <signal.h>
#include <stdlib.h>

#include "frontend/cli/clashes.h"
#include "frontend/commands/commands.h"
#include "frontend/parser/load.h"
#include "ir/base/file.h"

#define VERSION "0.2.0"

enum { EXIT_USAGE = 2 };

static void out_of_memory(void) {
  fputs("fp8c: error: out of memory\n", stderr);
  exit(EXIT_FAILURE);
}

// cJSON would otherwise leave out what it has no room for, or call a good file malformed.
static void *allocate_for_json(size_t bytes) {
  void *memory = malloc(bytes);
  if (!memory)
    out_of_memory();
  return memory;
}

static bool dispatch(Context *context, const Options *options) {
  static bool (*const commands[COMMAND_COUNT])(Context *, const Options *) = {
      command_compile, command_run,         command_eval,   command_bench,    command_tune,    command_quantize,
      command_compare, command_check_rules, command_doctor, command_describe, command_readings};
  Text answer = text_new(context->arena);
  if (options->help)
    options_print_help(&answer, options->command, module_recipe_names(context->arena, load_library(context)));
  else if (options->version)
    text_print(&answer, "fp8c " VERSION "\n");
  else if (options->list_passes)
    options_print_passes(&answer);
  else
    return clashes_check(context, options, NULL) && commands[options->command](context, options);
  return file_write(context, "-", answer.data, answer.length);
}

int main(int argc, char **argv) {
  signal(SIGXFSZ, SIG_IGN); // A write past the size limit then fails, and its temporary file is removed.
  cJSON_InitHooks(&(cJSON_Hooks){allocate_for_json, free});
  Arena arena = {.on_exhausted = out_of_memory};
  Context context = {.arena = &arena};
  Options options;
  bool ok = options_parse(&context, argc, argv, &options) && dispatch(&context, &options);
  if (!ok)
    fprintf(stderr, "%s\n", context.error);
  else
    EACH (warning, context.warnings)
      fprintf(stderr, "%s\n", *warning);
  arena_release(&arena);
  return ok ? EXIT_SUCCESS : context.bad_usage ? EXIT_USAGE : EXIT_FAILURE;
}
