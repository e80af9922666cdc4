#include "frontend/quantize/wide_list.h"

#include <ctype.h>
#include <string.h>

#include "frontend/quantize/weight.h"

#define ANY_NUMBER '#'

typedef struct {
  Arena *arena;
  const Choices *choices;
  // Of the modules that have scales: each end of a name, also with ANY_NUMBER for its numbers; and each parent.
  Table ends, parents;
  Names towers; // Those with no such module.
  Table listed_modules, listed_ends;
  Text alternatives;
  WideList list;
} Lister;

static const char *without_numbers(Arena *arena, const char *name) {
  Text general = text_new(arena);
  for (const char *part = name, *end; *part; part = end + (*end != 0)) {
    end = strchrnul(part, '.');
    if (end > part && part + strspn(part, "0123456789") == end)
      text_print(&general, "%c%.1s", ANY_NUMBER, end);
    else
      text_print(&general, "%.*s%.1s", (int)(end - part), part, end);
  }
  return general.data;
}

static void add_ends(Lister *lister, const char *module) {
  for (const char *end = module; end; end = strchr(end, '.') ? strchr(end, '.') + 1 : NULL)
    table_put(&lister->ends, lister->arena, end, end);
}

static void survey_scaled_modules(Lister *lister) {
  Arena *arena = lister->arena;
  Names all_towers = lister->choices->quirks.of[QUIRK_TOWER];
  Table scaled_towers = {0};
  EACH (choice, lister->choices->tensors)
    for (int i = 0; choice->encoding == SCALED_FP8 && i < choice->parts.count; i++) {
      const char *module = module_of(arena, choice->parts.items[i].tensor.name);
      add_ends(lister, module);
      add_ends(lister, without_numbers(arena, module));
      for (const char *dot = module; (dot = strchr(dot, '.')); dot++)
        table_put_bytes(&lister->parents, arena, module, (size_t)(dot - module), module);
      EACH (tower, all_towers)
        if (part_among((Names){tower, 1, 1}, module))
          table_put(&scaled_towers, arena, *tower, module);
    }
  EACH (tower, all_towers)
    if (!table_find(&scaled_towers, *tower))
      PUSH(arena, lister->towers, *tower);
}

// The fp8 method takes a listed name to stand for that module's children too, and for any name that ends in it.
static bool hides_scaled_module(const Lister *lister, const char *module) {
  bool hides = table_find_bytes(&lister->parents, module, strlen(module)) || table_find(&lister->ends, module);
  for (int i = 0; !hides && !strchr(module, '.') && i < lister->choices->tensors.count; i++) {
    const Choice *choice = &lister->choices->tensors.items[i];
    hides = choice->encoding == SCALED_FP8 && text_ends_with(module_of(lister->arena, choice->tensor->name), module);
  }
  return hides;
}

static bool is_new(Lister *lister, Table *seen, const char *text) {
  bool was_seen = table_find(seen, text);
  table_put(seen, lister->arena, text, text);
  return !was_seen;
}

static void list_module(Lister *lister, const char *module) {
  if ((lister->choices->format.method != METHOD_FP8 || !hides_scaled_module(lister, module)) &&
      is_new(lister, &lister->listed_modules, module))
    PUSH(lister->arena, lister->list.modules, module);
}

static const char *as_pattern(Arena *arena, const char *name) {
  Text pattern = text_new(arena);
  for (const char *c = name; *c; c++)
    if (*c == ANY_NUMBER)
      text_print(&pattern, "[0-9]+");
    else
      text_print(&pattern, *c == '.' ? "[%c]" : ispunct((unsigned char)*c) && *c != '_' ? "\\%c" : "%c", *c);
  return pattern.data;
}

// Fails if a module with scales ends in that way too.
static bool list_end(Lister *lister, const char *end) {
  if (table_find(&lister->ends, end))
    return false;
  if (is_new(lister, &lister->listed_ends, end))
    text_join(&lister->alternatives, "|", as_pattern(lister->arena, end));
  return true;
}

// The shorter the end, the more renamings it survives.
static void list_shortest_end(Lister *lister, const char *module) {
  for (const char *end = module + strlen(module); end-- > module;)
    if ((end == module || (end[-1] == '.' && !isdigit((unsigned char)*end))) &&
        (list_end(lister, without_numbers(lister->arena, end)) || list_end(lister, end)))
      return;
  PUSH(lister->arena, lister->list.patterns, arena_format(lister->arena, "%s$", as_pattern(lister->arena, module)));
}

// Gives whether it lies in a wide tower.
static bool list_tensor(Lister *lister, const StoredTensor *tensor) {
  Arena *arena = lister->arena;
  const char *module = module_of(arena, tensor->name), *experts = experts_module_of(arena, tensor);
  bool is_in_tower = part_among(lister->towers, module);
  list_module(lister, module);
  if (experts && lister->choices->format.method == METHOD_FP8)
    list_module(lister, experts);
  else if (is_linear_weight(tensor) && !is_in_tower)
    list_shortest_end(lister, module);
  return is_in_tower;
}

WideList wide_list(Arena *arena, const Choices *choices) {
  Lister lister = {arena, choices, .alternatives = text_new(arena)};
  survey_scaled_modules(&lister);
  EACH (end, choices->quirks.of[QUIRK_UNSEEN])
    list_end(&lister, *end);
  bool has_tower = false;
  EACH (choice, choices->tensors)
    EACH (part, choice->parts)
      if (choice->encoding != SCALED_FP8 && part->tensor.rank >= 2 && !text_equal(part->tensor.name, "lm_head.weight"))
        has_tower |= list_tensor(&lister, &part->tensor);
  if (!table_find(&lister.ends, "lm_head"))
    list_module(&lister, "lm_head");
  if (lister.alternatives.length)
    PUSH(arena, lister.list.patterns, arena_format(arena, "(.*[.])?(%s)$", lister.alternatives.data));
  // All the names, since loading may turn one into another.
  Text towers = text_new(arena);
  EACH (tower, lister.towers)
    text_join(&towers, "|", *tower);
  if (has_tower)
    PUSH(arena, lister.list.patterns, arena_format(arena, "(.*[.])?(%s)([.].*)?$", towers.data));
  return lister.list;
}
