// Memory that lives as long as a compilation, and growable lists in it.
#pragma once

#include <stdarg.h>
#include <stddef.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct {
  struct Chunk *chunks;
  char *next;
  size_t left;
  void (*on_exhausted)(void); // Must not return. Without one, running out of memory aborts.
} Arena;

// Zeroed and aligned for any type; never NULL.
void *arena_allocate(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
void arena_release(Arena *arena);
// An empty arena for short-lived work, with the same `on_exhausted` as `parent`.
Arena arena_scratch(const Arena *parent);

void *arena_copy(Arena *arena, const void *data, size_t bytes); // Adds a terminating zero byte.
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2);
char *arena_vformat(Arena *arena, const char *format, va_list arguments);

#define NEW(arena, Type) ((Type *)arena_allocate(arena, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_allocate(arena, sizeof(Type) * (size_t)(count)))

#define LIST(Type)                                                                                                     \
  struct {                                                                                                             \
    Type *items;                                                                                                       \
    int count, capacity;                                                                                               \
  }
#define PUSH(arena, list, ...)                                                                                         \
  ((list).items = arena_grow(arena, (list).items, (list).count, &(list).capacity, sizeof(__typeof__(*(list).items))),  \
   (list).items[(list).count] = (__VA_ARGS__), (void)(list).count++)
// Visits a pointer to each item. The list must not grow meanwhile.
#define EACH(item, list)                                                                                               \
  for (__typeof__(*(list).items) *item = (list).items; item && item < (list).items + (list).count; item++)

// Returns `items`, or a larger copy if it has no room for one more.
void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_bytes)
    __attribute__((returns_nonnull));
