#include "ir/base/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 32 * 1024 };

struct Chunk {
  struct Chunk *previous;
  max_align_t data[];
};

static char *add_chunk(Arena *arena, size_t bytes) {
  struct Chunk *chunk = calloc(1, sizeof *chunk + bytes);
  if (!chunk) {
    if (arena->on_exhausted)
      arena->on_exhausted();
    abort();
  }
  chunk->previous = arena->chunks;
  arena->chunks = chunk;
  return (char *)chunk->data;
}

void *arena_allocate(Arena *arena, size_t bytes) {
  if (bytes > CHUNK_BYTES / 4)
    return add_chunk(arena, bytes);
  bytes = (MAX(bytes, 1) + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  if (bytes > arena->left) {
    arena->next = add_chunk(arena, CHUNK_BYTES);
    arena->left = CHUNK_BYTES;
  }
  arena->next += bytes;
  arena->left -= bytes;
  return arena->next - bytes;
}

void arena_release(Arena *arena) {
  while (arena->chunks) {
    struct Chunk *previous = arena->chunks->previous;
    free(arena->chunks);
    arena->chunks = previous;
  }
  arena->left = 0;
}

Arena arena_scratch(const Arena *parent) { return (Arena){.on_exhausted = parent->on_exhausted}; }

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
  void *copy = arena_allocate(arena, bytes + 1);
  return bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_vformat(Arena *arena, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t bytes = (size_t)vsnprintf(NULL, 0, format, again) + 1;
  va_end(again);
  char *text = arena_allocate(arena, bytes);
  vsnprintf(text, bytes, format, arguments);
  return text;
}

char *arena_format(Arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = arena_vformat(arena, format, arguments);
  va_end(arguments);
  return text;
}

void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
  if (items && count < *capacity)
    return items;
  *capacity = MAX(4, 2 * count);
  void *larger = arena_allocate(arena, (size_t)*capacity * item_bytes);
  return items ? memcpy(larger, items, (size_t)count * item_bytes) : larger;
}
