// Sizes and addresses for one set of open dimensions.
#pragma once

#include "runtime/program.h"

// These give INT64_MAX on overflow.
int64_t extent_evaluate(fp8c_extent extent, const int64_t *dimensions);
int64_t size_evaluate(Size size, const int64_t *dimensions);
int64_t product_evaluate(Product sizes, const int64_t *dimensions);

int64_t tensor_bytes(const fp8c_tensor *tensor, const int64_t *dimensions);
int64_t buffer_bytes(const Buffer *buffer, const int64_t *dimensions);

bool tensor_is_read(const fp8c_tensor *tensor);
bool tensor_is_written(const fp8c_tensor *tensor);

typedef struct {
  size_t offset, bytes, gap; // Only the cpu target leaves a gap after the bytes.
  int result;                // The tensor whose memory it borrows, and in which its offset lies; or NO_TENSOR.
} Region;

typedef struct {
  Region *regions;                                                             // By buffer.
  size_t accumulator_bytes[FP8C_BACKWARD + 1], entry_bytes[FP8C_BACKWARD + 1]; // What each entry point uses.
  size_t workspace_bytes, saved_bytes, prepared_bytes;
} WorkspaceLayout;

// Checks the dimensions. The layout must be released, even after a failure.
fp8c_status layout_compute(const Program *program, const int64_t *dimensions, WorkspaceLayout *layout);
void layout_release(WorkspaceLayout *layout);
void *layout_address(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call, int buffer);
