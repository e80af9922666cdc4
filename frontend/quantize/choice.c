#include "frontend/quantize/choice.h"

#include "frontend/quantize/weight.h"

void choice_keep_wide(Arena *arena, Choice *choice, const char *why) {
  *choice = (Choice){choice->tensor, KEPT, parts_whole(arena, choice->tensor), why};
}

void choices_explain_wide(Arena *arena, Choices *choices) {
  Table explained = {0};
  EACH (first, choices->tensors) {
    if (!first->why_wide || table_find(&explained, first->why_wide))
      continue;
    table_put(&explained, arena, first->why_wide, first);
    int others = -1;
    bool are_experts = true;
    EACH (choice, choices->tensors)
      if (text_equal(choice->why_wide, first->why_wide)) {
        others++;
        are_experts = are_experts && experts_module_of(arena, choice->tensor);
      }
    PUSH(arena, choices->notes,
         arena_format(arena, "%s stay wide ('%s'%s): %s", are_experts ? "experts" : "weights", first->tensor->name,
                      others ? arena_format(arena, " and %d more", others) : "", first->why_wide));
  }
}
