#include "codegen/target.h"

#include <string.h>

#include "runtime/cuda/driver.h"

enum { DEFAULT_ARCHITECTURE = 90 };
_Static_assert((int)TARGET_COUNT <= MAX_TARGETS, "a Program has room for a cubin for each target");

static const char *name_of(Arena *arena, int architecture) { return arena_format(arena, "sm_%d", architecture); }

// The targets end up in the table's order, each once.
static bool parse_list(Arena *arena, const char *list, Targets *targets) {
  bool wanted[TARGET_COUNT] = {0};
  for (const char *next = list;; next++) {
    const char *name = arena_copy(arena, next, strcspn(next, ","));
    int i = 0;
    while (i < TARGET_COUNT && !text_equal(name, name_of(arena, known_targets[i].architecture)))
      i++;
    if (i == TARGET_COUNT)
      return false;
    wanted[i] = true;
    if (!*(next += strlen(name)))
      break;
  }
  for (int i = 0; i < TARGET_COUNT; i++)
    if (wanted[i])
      targets->architectures[targets->count++] = known_targets[i].architecture;
  return true;
}

bool targets_parse(Context *context, const char *text, Targets *targets) {
  Arena *arena = context->arena;
  bool plays = !strncmp(text, "cpu:", strlen("cpu:"));
  *targets = (Targets){.cpu = plays || text_equal(text, "cpu")};
  const char *list = plays ? text + strlen("cpu:") : targets->cpu ? name_of(arena, DEFAULT_ARCHITECTURE) : text;
  return parse_list(arena, list, targets) ||
         fail_usage(context, "--target takes a list of %s; or cpu alone; or cpu:LIST; not '%s'",
                    targets_known_text(arena), text);
}

Targets targets_default(void) {
  Driver driver;
  return (Targets){.count = 1,
                   .architectures = {driver_open(&driver, 0) ? DEFAULT_ARCHITECTURE : driver.target.architecture}};
}

Capabilities targets_capabilities(const Targets *targets) {
  Capabilities shared = ~0U;
  for (int i = 0; i < targets->count; i++)
    shared &= target_for(targets->architectures[i]).capabilities;
  return shared;
}

const char *targets_text(Arena *arena, const Targets *targets) {
  Text text = text_new(arena);
  for (int i = 0; i < targets->count; i++)
    text_join(&text, ",", name_of(arena, targets->architectures[i]));
  return targets->cpu ? "cpu" : text.data;
}

const char *targets_known_text(Arena *arena) {
  Text text = text_new(arena);
  for (int i = 0; i < TARGET_COUNT; i++)
    text_join(&text, ", ", name_of(arena, known_targets[i].architecture));
  return text.data;
}
