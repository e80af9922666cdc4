#include "frontend/execution/loaded_model.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/call/layout.h"

static bool lies_within(uint64_t offset, uint64_t bytes, uint64_t file_bytes) {
  return offset <= file_bytes && bytes <= file_bytes - offset;
}

// dlopen would map a truncated file, and die of SIGBUS.
static const char *elf_fault(FILE *file) {
  struct stat status;
  Elf64_Ehdr header;
  if (fstat(fileno(file), &status) || fread(&header, sizeof header, 1, file) != 1 ||
      memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return "is not a compiled model; make one with: fp8c model.ir -o model.so";
  uint64_t bytes = (uint64_t)status.st_size;
  bool whole = lies_within(header.e_shoff, (uint64_t)header.e_shnum * header.e_shentsize, bytes) &&
               !fseeko(file, (off_t)header.e_phoff, SEEK_SET);
  for (int i = 0; whole && i < header.e_phnum; i++) {
    Elf64_Phdr segment;
    whole = fread(&segment, sizeof segment, 1, file) == 1 && lies_within(segment.p_offset, segment.p_filesz, bytes);
  }
  return whole ? NULL : "is truncated; compile it again";
}

bool loaded_model_load(Context *context, const char *path, LoadedModel *loaded) {
  *loaded = (LoadedModel){.context = context};
  FILE *file = fopen(path, "rbe");
  if (!file)
    return fail(context, "cannot read %s: %s", path, strerror(errno));
  const char *fault = elf_fault(file);
  fclose(file);
  if (fault)
    return fail(context, "%s %s", path, fault);
  // Without a slash, dlopen would search the system's folders.
  void *library = dlopen(arena_format(context->arena, "%s%s", strchr(path, '/') ? "" : "./", path), RTLD_NOW);
  if (!library)
    return fail(context, "cannot load %s", dlerror());
  const fp8c_descriptor *(*describe)(void);
  *(void **)&describe = dlsym(library, "fp8c_describe");
  if (!describe)
    return fail(context, "%s is a library, but not one that fp8c compiled", path);
  loaded->descriptor = describe();
  if (loaded->descriptor->abi_version > FP8C_ABI_VERSION)
    return fail(context, "%s was compiled by a newer fp8c (interface %d; this one knows %d)", path,
                loaded->descriptor->abi_version, FP8C_ABI_VERSION);
  loaded->on_gpu = !text_equal(loaded->descriptor->targets, "cpu");
  return true;
}

static bool check(const LoadedModel *loaded, fp8c_status status) {
  return !status || fail(loaded->context, "%s", loaded->descriptor->error());
}

bool loaded_model_check_driver(const LoadedModel *loaded, fp8c_status status) {
  return !status || fail(loaded->context, "%s", runtime_error());
}

bool loaded_model_open(LoadedModel *loaded) {
  if (!check(loaded, loaded->descriptor->open(loaded->descriptor, 0, &loaded->model)))
    return false;
  return !loaded->on_gpu || (loaded_model_check_driver(loaded, driver_open(&loaded->driver, 0)) &&
                             CALL_DRIVER(loaded, cuDevicePrimaryCtxRetain, &loaded->gpu, loaded->driver.device) &&
                             CALL_DRIVER(loaded, cuCtxPushCurrent, loaded->gpu));
}

void loaded_model_close(LoadedModel *loaded) {
  EACH (allocation, loaded->allocations)
    if (loaded->on_gpu)
      loaded->driver.cuMemFree((CUdeviceptr)*allocation);
    else
      free(*allocation);
  if (loaded->model)
    loaded->descriptor->close(loaded->model);
  if (loaded->gpu) {
    loaded->driver.cuCtxPopCurrent(&loaded->gpu);
    loaded->driver.cuDevicePrimaryCtxRelease(loaded->driver.device);
  }
}

// Each tensor is an allocation of exactly its size, so that sanitizers see its edges.
bool loaded_model_allocate(LoadedModel *loaded, const void *contents, size_t bytes, void **address) {
  *address = NULL;
  if (!bytes)
    return true;
  if (loaded->on_gpu ? !CALL_DRIVER(loaded, cuMemAlloc, (CUdeviceptr *)address, bytes)
                     : posix_memalign(address, FP8C_WORKSPACE_ALIGNMENT, bytes) != 0)
    return fail(loaded->context, "out of memory for %zu bytes", bytes);
  PUSH(loaded->context->arena, loaded->allocations, *address);
  if (loaded->on_gpu)
    return !contents || CALL_DRIVER(loaded, cuMemcpyHtoD, (CUdeviceptr)*address, contents, bytes);
  return contents ? memcpy(*address, contents, bytes) : memset(*address, 0xff, bytes);
}

static size_t readings_bytes(const LoadedModel *loaded) {
  return (size_t)loaded->descriptor->probe_count * sizeof(fp8c_reading);
}

bool loaded_model_prepare_call(LoadedModel *loaded, const Binding *binding, fp8c_call *call) {
  const fp8c_descriptor *descriptor = loaded->descriptor;
  void **tensors = NEW_ARRAY(loaded->context->arena, void *, descriptor->tensor_count);
  fp8c_sizes sizes = {.size = sizeof sizes};
  bool ok = check(loaded, descriptor->sizes(descriptor, binding->dimensions, &sizes));
  *call = (fp8c_call){.size = sizeof *call,
                      .entry = FP8C_PREPARE,
                      .dimensions = binding->dimensions,
                      .tensors = tensors,
                      .workspace_bytes = sizes.workspace_bytes,
                      .saved_bytes = sizes.saved_bytes,
                      .prepared_bytes = sizes.prepared_bytes};
  for (int i = 0; ok && i < descriptor->tensor_count; i++)
    ok = loaded_model_allocate(loaded, tensor_is_read(descriptor->tensors[i]) ? binding->data[i] : NULL,
                               binding->bytes[i], &tensors[i]);
  void *zeros = arena_allocate(loaded->context->arena, readings_bytes(loaded));
  return ok && loaded_model_allocate(loaded, zeros, readings_bytes(loaded), (void **)&call->readings) &&
         loaded_model_allocate(loaded, NULL, sizes.workspace_bytes, &call->workspace) &&
         loaded_model_allocate(loaded, NULL, sizes.saved_bytes, &call->saved) &&
         loaded_model_allocate(loaded, NULL, sizes.prepared_bytes, &call->prepared) &&
         check(loaded, descriptor->call(loaded->model, call));
}

bool loaded_model_step(const LoadedModel *loaded, fp8c_call call) {
  for (call.entry = FP8C_FORWARD; loaded->descriptor->entries >> call.entry & 1; call.entry++)
    if (!check(loaded, loaded->descriptor->call(loaded->model, &call)))
      return false;
  return true;
}

bool loaded_model_synchronise(const LoadedModel *loaded) {
  return !loaded->on_gpu || loaded_model_check_driver(
                                loaded, driver_check(&loaded->driver, loaded->driver.cuCtxSynchronize(), "a launch"));
}

static bool fetch(const LoadedModel *loaded, void *host, const void *device, size_t bytes) {
  if (!bytes)
    return true;
  return loaded->on_gpu ? CALL_DRIVER(loaded, cuMemcpyDtoH, host, (CUdeviceptr)device, bytes)
                        : !!memcpy(host, device, bytes);
}

bool loaded_model_fetch_outputs(const LoadedModel *loaded, const fp8c_call *call, const Binding *binding,
                                fp8c_reading *readings) {
  bool ok = loaded_model_synchronise(loaded) && fetch(loaded, readings, call->readings, readings_bytes(loaded));
  for (int i = 0; ok && i < loaded->descriptor->tensor_count; i++)
    if (tensor_is_written(loaded->descriptor->tensors[i]))
      ok = fetch(loaded, binding->data[i], call->tensors[i], binding->bytes[i]);
  return ok;
}
