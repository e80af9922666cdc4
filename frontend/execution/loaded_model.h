// A model.so, opened on its device, with the memory that the fp8c command needs there.
#pragma once

#include "frontend/execution/binding.h"
#include "runtime/cuda/driver.h"

typedef struct {
  Context *context;
  const fp8c_descriptor *descriptor;
  fp8c_model *model;
  bool on_gpu;
  Driver driver;
  CUcontext gpu;
  LIST(void *) allocations;
} LoadedModel;

// Loading only reads the descriptor; opening finds the device. A loaded model must be closed, even after a failure.
bool loaded_model_load(Context *context, const char *path, LoadedModel *loaded);
bool loaded_model_open(LoadedModel *loaded);
void loaded_model_close(LoadedModel *loaded);

// Turns a status from this program's own use of the driver into an error.
bool loaded_model_check_driver(const LoadedModel *loaded, fp8c_status status);
#define CALL_DRIVER(loaded, ...) loaded_model_check_driver(loaded, DRIVER_CALL(&(loaded)->driver, __VA_ARGS__))

// Device memory that lasts until the model is closed, filled from `contents` unless that is NULL.
bool loaded_model_allocate(LoadedModel *loaded, const void *contents, size_t bytes, void **address);
// Puts the binding's tensors and a workspace on the device.
bool loaded_model_prepare_call(LoadedModel *loaded, const Binding *binding, fp8c_call *call);
// Calls forward, and then backward if the model has one.
bool loaded_model_step(const LoadedModel *loaded, fp8c_call call);
bool loaded_model_synchronise(const LoadedModel *loaded);
// Waits for the device, and copies the outputs and the probes' readings back.
bool loaded_model_fetch_outputs(const LoadedModel *loaded, const fp8c_call *call, const Binding *binding,
                                fp8c_reading *readings);
