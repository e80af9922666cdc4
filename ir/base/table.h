// A hash table from byte strings to pointers. It borrows its keys. A zeroed Table is empty.
#pragma once

#include "ir/base/arena.h"

typedef struct {
  struct TableEntry *entries;
  size_t count, capacity;
} Table;

void *table_find_bytes(const Table *table, const void *key, size_t bytes);
void table_put_bytes(Table *table, Arena *arena, const void *key, size_t bytes, const void *value);

void *table_find(const Table *table, const char *key);
void table_put(Table *table, Arena *arena, const char *key, const void *value);

// Claims and returns `wanted`, or else the first free one of `wanted_2`, `wanted_3`, ...
const char *table_claim_name(Table *names, Arena *arena, const char *wanted);
