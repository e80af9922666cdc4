// Fuzzes safetensors files, as inputs and as state.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "frontend/files/state_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_as_input(Context *context, const char *path) {
  Safetensors file;
  if (!safetensors_index(context, path, &file))
    return;
  EACH (tensor, file.tensors) {
    stored_tensor_text(context->arena, *tensor);
    if (!safetensors_read(context, *tensor, arena_allocate(context->arena, (size_t)(*tensor)->bytes)))
      abort(); // The header was checked against the file's length.
  }
}

// As the model in tests/compatibility has them.
static void read_as_state(Context *context, const char *path) {
  const fp8c_tensor *tensors[] = {&(fp8c_tensor){.name = "x", .rank = 1, .shape = {{.factor = 2}}},
                                  &(fp8c_tensor){.name = "w", .rank = 1, .shape = {{.factor = 2}}},
                                  &(fp8c_tensor){.name = "gain", .rank = 1, .shape = {{.factor = 2}}},
                                  &(fp8c_tensor){.name = "w.input_amax", .role = FP8C_STATE},
                                  &(fp8c_tensor){.name = "w.amax", .role = FP8C_STATE},
                                  &(fp8c_tensor){.name = "w.grad_amax", .role = FP8C_STATE}};
  const StoredTensor *stored[COUNT_OF(tensors)];
  fp8c_descriptor model = {.graph_name = "layer", .tensor_count = COUNT_OF(tensors), .tensors = tensors};
  StateFile file = {.path = path, .prefix = ""};
  if (state_file_find(context, &file, &model, stored) == !!context->error)
    abort();
  close(file.seen);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int file = memfd_create("input", 0);
  if (file < 0 || write(file, data, size) != (ssize_t)size)
    abort();
  Arena arena = {0};
  const char *path = arena_format(&arena, "/proc/self/fd/%d", file);
  read_as_input(&(Context){.arena = &arena}, path);
  read_as_state(&(Context){.arena = &arena}, path);
  arena_release(&arena);
  close(file);
  return 0;
}
