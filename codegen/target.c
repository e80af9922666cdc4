#include "codegen/target.h"

#include <string.h>

#include "runtime/cuda/driver.h"

enum { HOPPER = 90 };

static const int known_architectures[MAX_TARGETS] = {89, HOPPER, 100, 120};

bool targets_parse(Context *context, const char *list, Targets *targets) {
  *targets = (Targets){.cpu = text_equal(list, "cpu")};
  bool wanted[MAX_TARGETS] = {0};
  for (const char *next = list; !targets->cpu; next++) {
    const char *name = arena_copy(context->arena, next, strcspn(next, ","));
    int i = 0;
    while (i < MAX_TARGETS && !text_equal(name, arena_format(context->arena, "sm_%d", known_architectures[i])))
      i++;
    if (i == MAX_TARGETS)
      return fail_usage(context, "--target takes a list of sm_89, sm_90, sm_100 and sm_120, or cpu alone; not '%s'",
                        list);
    wanted[i] = true;
    if (!*(next += strlen(name)))
      break;
  }
  for (int i = 0; i < MAX_TARGETS; i++)
    if (wanted[i])
      targets->architectures[targets->count++] = known_architectures[i];
  return true;
}

Targets targets_default(void) {
  Targets targets = {.count = 1, .architectures = {HOPPER}};
  Driver driver;
  if (!driver_open(&driver, 0))
    for (int i = 0; i < MAX_TARGETS && known_architectures[i] <= driver.architecture; i++)
      targets.architectures[0] = known_architectures[i];
  return targets;
}

bool targets_have_scale_modes(const Targets *targets) {
  return targets->cpu || (targets->count == 1 && targets->architectures[0] == HOPPER);
}

const char *targets_text(Arena *arena, const Targets *targets) {
  Text text = text_new(arena);
  for (int i = 0; i < targets->count; i++)
    text_join(&text, ",", arena_format(arena, "sm_%d", targets->architectures[i]));
  return targets->cpu ? "cpu" : text.data;
}
