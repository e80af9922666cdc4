// The command line.
#pragma once

#include "ir/graph/probe.h"
#include "ir/syntax/instantiate.h"
#include "passes/pass.h"

typedef enum {
  COMMAND_COMPILE,
  COMMAND_RUN,
  COMMAND_EVAL,
  COMMAND_BENCH,
  COMMAND_TUNE,
  COMMAND_QUANTIZE,
  COMMAND_COMPARE,
  COMMAND_CHECK_RULES,
  COMMAND_DOCTOR,
  COMMAND_DESCRIBE,
  COMMAND_READINGS,
  COMMAND_COUNT
} Command;
typedef enum { REMARKS_NONE, REMARKS_TEXT, REMARKS_JSON } RemarkForm;
typedef enum { SCALE_PER_CHANNEL, SCALE_PER_TENSOR, SCALE_PER_BLOCK } Granularity;

typedef struct {
  Command command;
  const char *model;
  LIST(const char *) inputs;
  const char *output, *targets, *emit, *dump_kernels, *name, *prefix, *state, *tuning, *report;
  RemarkForm remarks;
  Instantiation instantiation;
  PassChoices passes;
  Instruments instruments;
  Granularity granularity;
  Names rule_files, kept, included, excluded;
  bool help, version, list_passes, verbose, gpu_only;
  Table given; // By spelling, the value of each option on the command line, or "".
} Options;

bool options_parse(Context *context, int count, char **words, Options *options);
// `recipes` lists the names of the built-in ones.
void options_print_help(Text *out, Command command, const char *recipes);
void options_print_passes(Text *out);
