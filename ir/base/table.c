#include "ir/base/table.h"

#include <stdint.h>
#include <string.h>

typedef struct TableEntry {
  const void *key, *value;
  size_t bytes;
  uint64_t hash;
} Entry;

static uint64_t hash_bytes(const void *key, size_t bytes) {
  uint64_t hash = bytes;
  for (size_t at = 0; at < bytes; at += 8) {
    uint64_t word = 0;
    memcpy(&word, (const char *)key + at, MIN(8, bytes - at));
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32;
  }
  return hash;
}

static Entry *find_slot(const Table *table, const void *key, size_t bytes, uint64_t hash) {
  for (size_t at = hash;; at++) {
    Entry *entry = &table->entries[at & (table->capacity - 1)];
    if (!entry->key || (entry->hash == hash && entry->bytes == bytes && !memcmp(entry->key, key, bytes)))
      return entry;
  }
}

static void grow(Table *table, Arena *arena) {
  Table old = *table;
  table->capacity = MAX(8, 2 * old.capacity);
  table->entries = NEW_ARRAY(arena, Entry, table->capacity);
  for (size_t i = 0; i < old.capacity; i++)
    if (old.entries[i].key)
      *find_slot(table, old.entries[i].key, old.entries[i].bytes, old.entries[i].hash) = old.entries[i];
}

void *table_find_bytes(const Table *table, const void *key, size_t bytes) {
  return table->count ? (void *)find_slot(table, key, bytes, hash_bytes(key, bytes))->value : NULL;
}

void table_put_bytes(Table *table, Arena *arena, const void *key, size_t bytes, const void *value) {
  if (4 * table->count >= 3 * table->capacity)
    grow(table, arena);
  uint64_t hash = hash_bytes(key, bytes);
  Entry *entry = find_slot(table, key, bytes, hash);
  table->count += !entry->key;
  *entry = (Entry){key, value, bytes, hash};
}

void *table_find(const Table *table, const char *key) { return table_find_bytes(table, key, strlen(key)); }

void table_put(Table *table, Arena *arena, const char *key, const void *value) {
  table_put_bytes(table, arena, key, strlen(key), value);
}

const char *table_claim_name(Table *names, Arena *arena, const char *wanted) {
  const char *name = wanted;
  int *last_suffix = table_find(names, wanted);
  while (last_suffix && table_find(names, name))
    name = arena_format(arena, "%s_%d", wanted, ++*last_suffix + 1);
  table_put(names, arena, name, NEW(arena, int));
  return name;
}
