// The cpu target's checks on memory. A new buffer, and a gap behind it, are filled with NaNs. So a kernel that reads
// what nothing wrote gives wrong results, and one that writes past its buffer is caught.
#pragma once

#include "runtime/call/layout.h"

void poison_new_buffers(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call, int launch);
fp8c_status poison_check_gaps(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call, int launch);
