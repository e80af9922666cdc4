#include "runtime/call/poison.h"

#include <string.h>

#include "runtime/error.h"

enum { POISON = 0xff }; // A NaN in every type but the fnuz ones.

// Accumulators are older than their first use: the launch that clears them does so, with their gaps.
void poison_new_buffers(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call, int launch) {
  if (program->launches[launch].kind == LAUNCH_CLEAR_ACCUMULATORS)
    memset(call->workspace, POISON, layout->accumulator_bytes[call->entry]);
  for (int i = 0; i < program->buffer_count; i++) {
    const Buffer *buffer = &program->buffers[i];
    const Region *region = &layout->regions[i];
    size_t kept = buffer->space == SPACE_ACCUMULATOR ? region->bytes : 0;
    if (buffer->first_launch == launch && buffer->space != SPACE_TENSOR && region->bytes + region->gap)
      memset((char *)layout_address(program, layout, call, i) + kept, POISON, region->bytes + region->gap - kept);
  }
}

fp8c_status poison_check_gaps(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call,
                              int launch) {
  for (int i = 0; i < program->buffer_count; i++) {
    const Region *region = &layout->regions[i];
    for (size_t at = 0; program->buffers[i].last_launch == launch && at < region->gap; at++)
      if (((const unsigned char *)layout_address(program, layout, call, i))[region->bytes + at] != POISON)
        return runtime_fail(FP8C_FAILED, "internal error: a kernel wrote past buffer %d, or `saved` is not forward's",
                            i);
  }
  return FP8C_OK;
}
