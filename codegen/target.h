// What a model is compiled for: some rows of the table of targets, on their GPUs or played by the cpu target.
#pragma once

#include "ir/base/diagnostic.h"
#include "ir/tables/target.h"

typedef struct {
  bool cpu; // The kernels run on the host, but are lowered as for `architectures`.
  int count, architectures[TARGET_COUNT];
} Targets;

// A list such as "sm_89,sm_90"; "cpu", which plays sm_90; or "cpu:" and the list to play.
bool targets_parse(Context *context, const char *text, Targets *targets);
// The GPU present, else sm_90.
Targets targets_default(void);
// What all of them can do, since they share one plan.
Capabilities targets_capabilities(const Targets *targets);
// As a descriptor shows them: "cpu", whatever it plays, or the list.
const char *targets_text(Arena *arena, const Targets *targets);
// "sm_89, sm_90, ...": every row of the table.
const char *targets_known_text(Arena *arena);
