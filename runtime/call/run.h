// One call of a model while its launches are enqueued, and the ways to enqueue a kernel.
#pragma once

#include <stdatomic.h>

#include "runtime/backend.h"
#include "runtime/call/address_set.h"
#include "runtime/call/layout.h"
#include "runtime/call/ranges.h"

struct fp8c_model {
  const Program *program; // First in every release, so that any library can tell whose model this is.
  void *state;
  atomic_uint_least64_t fallback_gemms;
  Ranges ranges;
  AddressSet prepared; // The areas that prepare has filled. A call cannot look inside one without synchronising.
};

typedef struct {
  fp8c_model *model;
  const Program *program;
  const fp8c_call *call;
  WorkspaceLayout layout;
} Run;

void *run_address(const Run *run, int buffer);
int64_t run_size(const Run *run, Size size);

fp8c_status run_kernel(const Run *run, int kernel, Grid grid, void **arguments);
// The launch's kernel with its own arguments, after `first` unless that is NULL.
fp8c_status run_planned_kernel(const Run *run, const Launch *launch, int kernel, Grid grid, void *first);
// Zeroes the bytes from `first` up to `end`.
fp8c_status run_clear(const Run *run, void *bytes, int64_t first, int64_t end);
