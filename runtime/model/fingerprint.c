#include "runtime/model/fingerprint.h"

#include "runtime/error.h"

static uint64_t mix(uint64_t hash, uint64_t word) { return (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15U; }

uint64_t descriptor_fingerprint(const fp8c_descriptor *descriptor) {
  uint64_t hash = mix(1, (uint64_t)descriptor->dimension_count);
  for (int i = 0; i < descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = descriptor->tensors[i];
    for (const char *c = tensor->name; *c; c++)
      hash = mix(hash, (unsigned char)*c);
    hash = mix(mix(mix(mix(hash, tensor->role), tensor->type), tensor->entries), (uint64_t)tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++)
      hash = mix(mix(hash, (uint64_t)tensor->shape[axis].factor), tensor->shape[axis].powers);
  }
  return hash;
}

fp8c_status runtime_check(const fp8c_descriptor *descriptor, uint64_t fingerprint) {
  if (!descriptor)
    return runtime_fail(FP8C_BAD_ARGUMENT, "descriptor is NULL");
  if (descriptor_fingerprint(descriptor) == fingerprint)
    return FP8C_OK;
  return runtime_fail(FP8C_BAD_ARGUMENT,
                      "this library of graph %s has other tensors than the program's header; build the program again",
                      descriptor->graph_name);
}
