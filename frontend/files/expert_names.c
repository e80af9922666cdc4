#include "frontend/files/expert_names.h"

#include <stdlib.h>
#include <string.h>

#define EXPERTS "experts"
enum { MOST_DIGITS = 9 };

bool expert_name_parse(Arena *arena, const char *name, ExpertName *parsed) {
  const char *part = strstr(name, EXPERTS ".");
  while (part && part != name && part[-1] != '.')
    part = strstr(part + 1, EXPERTS ".");
  if (!part)
    return false;
  const char *rest = part + strlen(EXPERTS ".");
  size_t digits = strspn(rest, "0123456789");
  bool is_numbered = digits && digits <= MOST_DIGITS && rest[digits] == '.';
  *parsed = (ExpertName){arena_copy(arena, name, (size_t)(rest - 1 - name)),
                         is_numbered ? (int)strtol(rest, NULL, 10) : NO_EXPERT, is_numbered ? rest + digits + 1 : rest};
  return true;
}

const char *expert_name_text(Arena *arena, ExpertName name) {
  return arena_format(arena, "%s.%d.%s", name.module, name.expert, name.rest);
}

const StackKind *stack_kind_of(const char *rest) {
  static const StackKind kinds[] = {{"gate_up_proj", 2, {{"gate_proj", "up_proj"}, {"w1", "w3"}}},
                                    {"gate_proj", 1, {{"gate_proj"}, {"w1"}}},
                                    {"up_proj", 1, {{"up_proj"}, {"w3"}}},
                                    {"down_proj", 1, {{"down_proj"}, {"w2"}}}};
  for (const StackKind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
    size_t length = strlen(kind->name);
    if (!strncmp(rest, kind->name, length) && (!rest[length] || rest[length] == '_'))
      return kind;
  }
  return NULL;
}
