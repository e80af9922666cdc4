// Checks a call's arguments, before anything is launched.
#pragma once

#include "runtime/call/layout.h"

fp8c_status arguments_check(const Program *program, const fp8c_call *call, const WorkspaceLayout *layout);
