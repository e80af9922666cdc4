// Users' names as identifiers that are safe in C, C++ and CUDA.
#pragma once

#include "ir/base/table.h"
#include "ir/graph/shape.h"

typedef struct {
  Arena *arena;
  Table taken;
  OpenNames open; // The identifiers of the open dimensions, which are claimed first.
} Identifiers;

Identifiers identifiers_new(Arena *arena, const OpenNames *open);
// A new identifier, as near to `name` followed by `suffix` as it can be.
const char *identifiers_claim(Identifiers *identifiers, const char *name, const char *suffix);
// Only letters, digits and single underscores, starting with a letter.
const char *identifier_from(Arena *arena, const char *name);
