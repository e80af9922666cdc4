#include "codegen/emit/joined_loads.h"

#include "codegen/emit/addresses.h"
#include "codegen/emit/maps.h"

void skip_joined_sides(Emitter *emitter) {
  EACH (term, emitter->spec->body->terms)
    for (int i = 0; i < 2 && term_joins_loads(*term); i++)
      if (!--emitter->uses[(*term)->operands[i]->index])
        emitter->values[(*term)->operands[i]->index] = "";
}

static void print_sides(Emitter *emitter, Text *out, const Term *term) {
  if (term->kind == TERM_CONCAT) {
    print_sides(emitter, out, term->operands[0]);
    print_sides(emitter, out, term->operands[1]);
    return;
  }
  Stored stored = {term->sources[0], term->node, .kind = BUFFER_VALUE};
  text_print(out, ",\n    side(%s, %s, %s)", emit_picked_columns(emitter, stored.holder, term->access),
             address_of(emitter, stored), address_pitch(emitter, stored.holder, term->access.width));
}

const char *emit_joined_load(Emitter *emitter, const Term *term) {
  Text sides = text_new(emitter->arena);
  print_sides(emitter, &sides, term);
  return FORMAT("load_joined<%s>(block%s)", emit_type_name(term->node->dtype), sides.data);
}
