// The rules of a model and of its --rules files.
#pragma once

#include "ir/syntax/syntax.h"

// Adds the module's rules to `all`, unless one has a faulty pattern or a name that is taken.
bool user_rules_add(Context *context, Module *all, const Module *module);
// The rule of this name, or NULL.
const Rule *user_rules_find(const Module *all, const char *name);
