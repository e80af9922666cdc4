// Prints a kernel's stores: plain, transposed and reduced.
#pragma once

#include "codegen/emit/emitter.h"

// `value` is the text that stands for write->value.
void emit_write(Emitter *emitter, const Write *write, const char *value);
