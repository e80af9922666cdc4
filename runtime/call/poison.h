// The cpu target's checks: no launch may rely on what a new buffer held, or write past one.
#pragma once

#include "runtime/call/layout.h"

void poison_new_buffers(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call, int launch);
fp8c_status poison_check_gaps(const Program *program, const WorkspaceLayout *layout, const fp8c_call *call, int launch);
