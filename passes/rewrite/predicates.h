// The C functions that rules call in their guards and replacements.
#pragma once

#include "ir/syntax/syntax.h"

Module *predicates_module(Context *context, const Module *parent);
