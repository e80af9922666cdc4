#include "frontend/cli/options.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/target.h"

enum {
  COMPILE = 1 << COMMAND_COMPILE,
  RUN = 1 << COMMAND_RUN,
  EVAL = 1 << COMMAND_EVAL,
  BENCH = 1 << COMMAND_BENCH,
  QUANTIZE = 1 << COMMAND_QUANTIZE,
  TUNE = 1 << COMMAND_TUNE,
  COMPARE = 1 << COMMAND_COMPARE,
  CHECK_RULES = 1 << COMMAND_CHECK_RULES,
  READINGS = 1 << COMMAND_READINGS,
  WITHOUT_MODEL = 1 << COMMAND_DOCTOR | 1 << COMMAND_DESCRIBE,
  WRITERS = COMPILE | RUN | EVAL | TUNE | QUANTIZE,
  EVERY = (1 << COMMAND_COUNT) - 1,
};

static const struct {
  const char *word, *usage, *summary;
} commands[COMMAND_COUNT] = {
    {"compile", "fp8c model.ir -o model.so [options]", "compile, and write model.h beside it"},
    {"run", "fp8c run model.so IN... -o OUT", "run on safetensors files, indexes or folders; a later one wins"},
    {"eval", "fp8c eval model.ir IN... -o OUT", "the same, through the reference interpreter"},
    {"bench", "fp8c bench model.so [-D M=8192]", "time each launch on random inputs, beside its floor"},
    {"tune", "fp8c tune model.so [-D M=8192] -o FILE", "find the fastest way to run each GEMM, for --tuning"},
    {"quantize", "fp8c quantize CHECKPOINT -o FOLDER", "store a checkpoint's linear weights in FP8"},
    {"compare", "fp8c compare model.ir IN... [--train]", "print each linear's error under each recipe"},
    {"check-rules", "fp8c check-rules FILE", "test each rewrite rule on random inputs"},
    {"doctor", "fp8c doctor", "say which compilers, libraries and GPU are found"},
    {"describe", "fp8c describe", "print the types, targets and recipes as JSON"},
    {"readings", "fp8c readings model.so FILE [-D M=8]", "find the first NaN in a program's readings, as JSON"},
};

typedef struct Option Option;
typedef bool Setter(Context *context, Options *options, const Option *option, const char *value);

struct Option {
  const char *spelling, *value; // `value` names it in the help; NULL if there is none.
  unsigned commands;
  Setter *set;
  size_t field;
  const char *help;
};

static bool set_text(Context *context, Options *options, const Option *option, const char *value) {
  *(const char **)((char *)options + option->field) = value;
  return *value || option->field == offsetof(Options, prefix) ||
         fail_usage(context, "%s needs a value", option->spelling);
}

static bool set_flag(Context *context, Options *options, const Option *option, const char *value) {
  (void)context, (void)value;
  return *(bool *)((char *)options + option->field) = true;
}

static bool set_dimension(Context *context, Options *options, const Option *option, const char *value) {
  (void)option;
  const char *equals = strchr(value, '=');
  if (!equals || equals == value)
    return fail_usage(context, "-D takes NAME=SIZE, not '%s'", value);
  char *end;
  errno = 0;
  Define define = {arena_copy(context->arena, value, (size_t)(equals - value)), strtoll(equals + 1, &end, 10)};
  if (!isdigit((unsigned char)equals[1]) || *end || errno || define.size > MAX_DIMENSION)
    return fail_usage(context, "-D %s: a size is a whole number from 0 to 2^31 - 1", value);
  EACH (earlier, options->instantiation.defines)
    if (text_equal(earlier->name, define.name)) {
      if (earlier->size != define.size)
        print_note("-D %s replaces -D %s=%" PRId64, value, earlier->name, earlier->size);
      *earlier = define;
      return true;
    }
  PUSH(context->arena, options->instantiation.defines, define);
  return true;
}

static int find_pass(Context *context, const char *name) {
  Suggestion suggestion = {.misspelt = name};
  for (int i = 0; i < pass_count; i++)
    suggestion_consider(&suggestion, passes[i].name);
  if (pass_find(name) < 0)
    fail_usage(context, "unknown pass '%s' (see --list-passes)%s", name, suggestion_text(context->arena, &suggestion));
  return pass_find(name);
}

static bool set_pass(Context *context, Options *options, const Option *option, const char *value) {
  (void)option;
  bool off = !strncmp(value, "no-", strlen("no-"));
  RuleSwitch named = {off ? value + strlen("no-") : value, off ? SWITCH_OFF : SWITCH_ON};
  const char *opposite = arena_format(context->arena, "-f%s%s", off ? "" : "no-", named.name);
  if (table_find(&options->given, opposite))
    print_note("-f%s replaces %s", value, opposite);
  table_put(&options->given, context->arena, arena_format(context->arena, "-f%s", value), "");
  int pass = pass_find(named.name);
  if (pass < 0) { // Rules are not known until the model is read.
    PUSH(context->arena, options->passes.rule_switches, named);
    return true;
  }
  options->passes.switches[pass] = named.choice;
  return !off || passes[pass].optional || fail_usage(context, "the pass %s cannot be switched off", passes[pass].name);
}

static bool set_print_after(Context *context, Options *options, const Option *option, const char *value) {
  (void)option;
  for (int i = 0; i < pass_count; i++)
    options->passes.print_after[i] |= text_equal(value, "all") || text_equal(value, passes[i].name);
  return text_equal(value, "all") || find_pass(context, value) >= 0;
}

static bool add_names(Context *context, Options *options, const Option *option, const char *list) {
  Names *names = (Names *)((char *)options + option->field);
  for (const char *next = list; next; next = strchr(next, ',') ? strchr(next, ',') + 1 : NULL) {
    if (!strcspn(next, ","))
      return fail_usage(context, "%s takes names with commas between, not '%s'", option->spelling, list);
    PUSH(context->arena, *names, arena_copy(context->arena, next, strcspn(next, ",")));
  }
  return true;
}

static bool set_train(Context *context, Options *options, const Option *option, const char *list) {
  options->instantiation.trains = true;
  return add_names(context, options, option, list);
}

static bool set_recompute(Context *context, Options *options, const Option *option, const char *value) {
  for (options->passes.recompute = 0; options->passes.recompute < RECOMPUTE_COUNT; options->passes.recompute++)
    if (text_equal(value, recompute_names[options->passes.recompute]))
      return true;
  return fail_usage(context, "%s takes auto, weights or all, not '%s'", option->spelling, value);
}

static bool add_rule_file(Context *context, Options *options, const Option *option, const char *path) {
  (void)option;
  PUSH(context->arena, options->rule_files, path);
  return true;
}

static bool set_remarks(Context *context, Options *options, const Option *option, const char *form) {
  options->remarks = form ? REMARKS_JSON : REMARKS_TEXT;
  return !form || text_equal(form, "json") ||
         fail_usage(context, "%s takes json or nothing, not '%s'", option->spelling, form);
}

static bool set_granularity(Context *context, Options *options, const Option *option, const char *value) {
  static const char *const words[] = {
      [SCALE_PER_CHANNEL] = "channel", [SCALE_PER_TENSOR] = "tensor", [SCALE_PER_BLOCK] = "block"};
  for (options->granularity = 0; options->granularity < COUNT_OF(words); options->granularity++)
    if (text_equal(value, words[options->granularity]))
      return true;
  return fail_usage(context, "%s takes channel, tensor or block, not '%s'", option->spelling, value);
}

#define TEXT(field) set_text, offsetof(Options, field)
#define FLAG(field) set_flag, offsetof(Options, field)

// clang-format off
static const Option table[] = {
  {"-o",             "FILE",      WRITERS,        TEXT(output),        "where the result goes"},
  {"-D",             "NAME=SIZE", EVERY & ~(QUANTIZE | CHECK_RULES | WITHOUT_MODEL), set_dimension, 0, "fix a dimension"},
  {"--graph",        "NAME",      COMPILE | EVAL | COMPARE, TEXT(instantiation.graph_name), "pick one of the file's graphs"},
  {"--recipe",       "NAME",      COMPILE | EVAL, TEXT(instantiation.recipe), "how each linear uses FP8: {recipes}, or your own"},
  {"--train",        "[=NAMES]",  COMPILE | EVAL | COMPARE, set_train, offsetof(Options, passes.gradients.differentiated), "also build backward, for every wide input that is not const, or for these"},
  {"--accumulate",   "NAMES",     COMPILE | EVAL, add_names, offsetof(Options, passes.gradients.accumulated), "backward adds into these inputs' gradients, which are f32"},
  {"--keep-casts",   "NAMES",     COMPILE,        add_names, offsetof(Options, kept), "prepare casts these weights, once for all the steps until they change"},
  {"--recompute",    "WHAT",      COMPILE | EVAL, set_recompute, 0,    "the FP8 copies that backward casts again: auto (the fastest), weights or all"},
  {"--target",       "LIST",      COMPILE,        TEXT(targets),       "{targets}; or cpu, which plays sm_90; or cpu:LIST (default: the GPU present, else sm_90)"},
  {"--tuning",       "FILE",      COMPILE,        TEXT(tuning),        "build in the choices that fp8c tune made"},
  {"--name",         "NAME",      COMPILE,        TEXT(name),          "the prefix of the header's functions (default: the output's name)"},
  {"-f",             "[no-]PASS", COMPILE,        set_pass, 0,         "switch one pass, or one of your rules, on or off"},
  {"--rules",        "FILE",      COMPILE,        add_rule_file, 0,    "also apply this file's rewrite rules"},
  {"-O0",            NULL,        COMPILE,        FLAG(passes.minimal), "switch off every optional pass that -f does not name"},
  {"--list-passes",  NULL,        COMPILE,        FLAG(list_passes),   "list the passes, in order"},
  {"--emit",         "STAGE",     COMPILE,        TEXT(emit),          "print ir, plan, cuda, ptx or c, and stop"},
  {"--print-after",  "PASS",      COMPILE,        set_print_after, 0,  "print the IR after this pass, or after all"},
  {"--dump-kernels", "FOLDER",    COMPILE,        TEXT(dump_kernels),  "write each kernel as a .cu file"},
  {"--verbose",      NULL,        COMPILE,        FLAG(verbose),       "print each kernel's registers and spills"},
  {"--remarks",      "[=json]",   COMPILE,        set_remarks, 0,      "say what each pass did and missed, and why"},
  {"--report",       "FILE",      COMPILE | BENCH, TEXT(report),       "write a web page on the whole compilation; bench adds its times to one"},
  {"--stats",        NULL,        COMPILE | EVAL, FLAG(instruments.stats), "each FP8 cast counts what saturates and what flushes to zero"},
  {"--check-finite", NULL,        COMPILE | EVAL, FLAG(instruments.check_finite), "name the first operation that makes a NaN or an infinity"},
  {"--profile",      NULL,        COMPILE,        FLAG(instruments.profile), "add NVTX ranges and line information, for Nsight"},
  {"--prefix",       "TEXT",      RUN | EVAL | COMPARE, TEXT(prefix),        "look each input up as TEXT + name first"},
  {"--state",        "FILE",      RUN | EVAL,     TEXT(state),         "the model's state: read if it exists, and replaced after the step"},
  {"--scales",       "PER",       QUANTIZE,       set_granularity, 0,  "a scale for each channel (the default), tensor, or 128 x 128 block"},
  {"--include",      "PATTERNS",  QUANTIZE,       add_names, offsetof(Options, included), "quantise only these weights or stacks of experts (default: all but embeddings, heads, routers and towers)"},
  {"--exclude",      "PATTERNS",  QUANTIZE,       add_names, offsetof(Options, excluded), "keep these weights wide, as in '*.layers.0.*,*down_proj'"},
  {"--gpu-only",     NULL,        QUANTIZE,       FLAG(gpu_only),      "keep DeepSeek-V3's block format at any size, though transformers then loads it only on a GPU"},
  {"--version",      NULL,        COMPILE,        FLAG(version),       "print the version"},
  {"--help",         NULL,        EVERY,          FLAG(help), "print this"},
};
// clang-format on

// Sets *attached to a value that is part of the word, as in -DK=1 or --graph=main.
static const Option *find_option(const char *word, const char **attached) {
  for (const Option *option = table; option < table + COUNT_OF(table); option++) {
    size_t length = strlen(option->spelling);
    if (strncmp(word, option->spelling, length) != 0)
      continue;
    bool is_long = option->spelling[1] == '-';
    *attached = word[length] ? word + length + is_long : NULL;
    if (!word[length] || (option->value && (!is_long || word[length] == '=')))
      return option;
  }
  return NULL;
}

static bool unknown_option(Context *context, const char *word) {
  Suggestion suggestion = {.misspelt = arena_copy(context->arena, word, strcspn(word, "="))};
  for (int i = 0; i < COUNT_OF(table); i++)
    if (table[i].spelling[1] == '-')
      suggestion_consider(&suggestion, table[i].spelling);
  return fail_usage(context, "unknown option '%s'%s", word, suggestion_text(context->arena, &suggestion));
}

static void record_given(Arena *arena, Options *options, const Option *option, const char *value) {
  const char *earlier = table_find(&options->given, option->spelling);
  bool takes_one = option->set == set_text || option->set == set_recompute || option->set == set_granularity ||
                   option->set == set_remarks;
  if (takes_one && earlier && !text_equal(earlier, value))
    print_note("%s is given twice; '%s' replaces '%s'", option->spelling, value, earlier);
  table_put(&options->given, arena, option->spelling, value);
}

// Advances *next past the option and its value.
static bool parse_option(Context *context, Options *options, char ***next) {
  const char *word = *(*next)++, *value = NULL;
  const Option *option = find_option(text_equal(word, "-h") ? "--help" : word, &value);
  if (!option)
    return unknown_option(context, word);
  if (!(option->commands >> options->command & 1))
    return fail_usage(context, "%s is not an option of: %s", word, commands[options->command].usage);
  bool optional = option->value && !strncmp(option->value, "[=", 2);
  if (option->value && !optional && !value && (!(value = *(*next)++) || !strncmp(value, "--", 2)))
    return fail_usage(context, "%s needs a value: %s", word, option->value);
  record_given(context->arena, options, option, value ? value : "");
  return option->set(context, options, option, value);
}

static bool check_complete(Context *context, const Options *options) {
  const char *usage = commands[options->command].usage;
  bool runs = (RUN | EVAL | COMPARE | READINGS) >> options->command & 1;
  bool prints = options->emit || options->dump_kernels || options->remarks || options->report ||
                !(WRITERS >> options->command & 1);
  for (int i = 0; i < pass_count; i++)
    prints |= options->passes.print_after[i];
  if (options->help || options->version || options->list_passes)
    return true;
  if (WITHOUT_MODEL >> options->command & 1)
    return !options->model || fail_usage(context, "unexpected '%s'; usage: %s", options->model, usage);
  if (options->passes.gradients.accumulated.count && !options->instantiation.trains)
    return fail_usage(context, "--accumulate needs --train");
  if (!options->model)
    return fail_usage(context, "no model given; usage: %s (see --help)", usage);
  if (!runs && options->inputs.count)
    return fail_usage(
        context, "unexpected '%s' after '%s'%s; usage: %s", options->inputs.items[0], options->model,
        options->instantiation.trains || options->remarks ? " (--train and --remarks take a value only after =)" : "",
        usage);
  if (text_equal(options->state, "-"))
    return fail_usage(context, "--state needs a file, since it is read again at the next step");
  return options->output || prints || fail_usage(context, "no output given; usage: %s", usage);
}

bool options_parse(Context *context, int count, char **words, Options *options) {
  *options = (Options){0};
  char **next = words + 1;
  for (Command command = 0; count > 1 && command < COMMAND_COUNT; command++)
    if (text_equal(words[1], commands[command].word)) {
      options->command = command;
      next++;
    }
  for (bool only_files = false; next < words + count;) {
    if (!only_files && text_equal(*next, "--")) {
      only_files = true;
      next++;
    } else if (!only_files && **next == '-') {
      if (!parse_option(context, options, &next))
        return false;
    } else if (options->model) {
      PUSH(context->arena, options->inputs, *next++);
    } else {
      options->model = *next++;
    }
  }
  return check_complete(context, options);
}

static const char *filled_in(Arena *arena, const char *help, const char *placeholder, const char *value) {
  const char *at = strstr(help, placeholder);
  return at ? arena_format(arena, "%.*s%s%s", (int)(at - help), help, value, at + strlen(placeholder)) : help;
}

void options_print_help(Text *out, Command command, const char *recipes) {
  for (Command other = 0; other < COMMAND_COUNT; other++)
    if (command == COMMAND_COMPILE || other == command)
      text_print(out, "%-38s  %s\n", commands[other].usage, commands[other].summary);
  text_print(out, "\nOptions%s:\n",
             command == COMMAND_COMPILE ? " for compiling (for the others: fp8c COMMAND --help)" : "");
  for (const Option *option = table; option < table + COUNT_OF(table); option++) {
    const char *joint = !option->value || *option->value == '[' ? "" : option->spelling[1] == '-' ? "=" : " ";
    if (option->commands >> command & 1)
      text_print(out, "  %-22s  %s\n",
                 arena_format(out->arena, "%s%s%s", option->spelling, joint, option->value ? option->value : ""),
                 filled_in(out->arena, filled_in(out->arena, option->help, "{recipes}", recipes), "{targets}",
                           targets_known_text(out->arena)));
  }
  text_print(out, "\nExit status: 0 done; 1 bad model, data or environment; 2 bad usage.\n");
}

void options_print_passes(Text *out) {
  for (int i = 0; i < pass_count; i++)
    text_print(out, "%-19s  %s%s\n", passes[i].name, passes[i].summary, passes[i].optional ? "" : " (always on)");
}
