// A model's tensors in host memory: its inputs from safetensors files, with the open dimensions that their shapes
// imply, and room for its outputs.
#pragma once

#include "frontend/cli/options.h"
#include "frontend/files/state_file.h"

typedef struct {
  const fp8c_descriptor *descriptor;
  int64_t dimensions[MAX_OPEN_NAMES];
  void **data; // By tensor.
  size_t *bytes;
  StateFile state;
} Binding;

// Takes dimensions from -D. Those not given are left at -1.
bool binding_start(Context *context, const fp8c_descriptor *descriptor, DefineList defines, Binding *binding);
// Sizes and allocates every tensor, once the dimensions are known.
bool binding_allocate(Context *context, Binding *binding);

bool binding_read_inputs(Context *context, const Options *options, Binding *binding);
bool binding_write_outputs(Context *context, const Options *options, const Binding *binding);
