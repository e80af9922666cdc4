// --report: one web page, made of a fixed viewer (the other files here) and this compilation as JSON.
#pragma once

#include "codegen/link/cubins.h"

typedef struct {
  const char *name, *ir; // `ir` is NULL if the pass did not change it.
  bool was_off;
} PassRecord;

typedef struct {
  const Source *source;
  LIST(PassRecord) passes;
  const char *latest_ir;
} Report;

void report_add_pass(Report *report, const Graph *graph, const char *name, bool was_off);
bool report_write(const Report *report, const Plan *plan, CompiledKernels kernels, const char *targets,
                  const char *path);
bool remarks_write_json(const Graph *graph, const char *path);

typedef struct {
  const char *title;
  const fp8c_launch *launches; // All but prepare's.
  const double *seconds;
  int count;
  double bytes_per_second;
} Times;

// Adds bench's times to the page at `path`, which must have been written for the same plan.
bool report_add_times(Context *context, const char *path, const Times *times);
