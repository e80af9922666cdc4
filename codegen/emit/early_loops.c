#include "codegen/emit/early_loops.h"

#include "codegen/emit/probes.h"
#include "codegen/emit/terms.h"

#define EACH_OPERAND(operand, term)                                                                                    \
  for (Term *const *operand = (term)->operands; operand < (term)->operands + COUNT_OF((term)->operands) && *operand;   \
       operand++)

static bool is_waiting_amax(const Emitter *emitter, const Term *term) {
  return term_spans_tile(term) && !emitter->values[term->index];
}

// By term: whether it is a waiting amax with no other below it, or is needed by one.
static bool *find_next_round(const Emitter *emitter) {
  const Body *body = emitter->spec->body;
  bool *blocked = NEW_ARRAY(emitter->arena, bool, body->terms.count);
  bool *wanted = NEW_ARRAY(emitter->arena, bool, body->terms.count);
  EACH (term, body->terms) {
    EACH_OPERAND (operand, *term)
      blocked[(*term)->index] |= blocked[(*operand)->index] || is_waiting_amax(emitter, *operand);
    wanted[(*term)->index] = is_waiting_amax(emitter, *term) && !blocked[(*term)->index];
  }
  for (int index = body->terms.count - 1; index >= 0; index--)
    EACH_OPERAND (operand, body->terms.items[index])
      wanted[(*operand)->index] |= wanted[index];
  return wanted;
}

static void keep_past_loop(Emitter *emitter, const Term *term) {
  const char *name = emitter_claim(emitter, term->node, "_rows");
  text_print(&emitter->before, "auto %s = kept<%s%s>(block);\n", name, emit_type_name(term->node->dtype),
             term->span & SPAN_COLUMN ? "" : ", 1");
  text_print(&emitter->loop, "%s.set(row, %s);\n", name, emitter->values[term->index]);
  emitter->values[term->index] = FORMAT("%s[row]", name);
  emitter->kept[term->index] = true;
}

static void end_loop(Emitter *emitter) {
  const Body *body = emitter->spec->body;
  bool *needed_later = NEW_ARRAY(emitter->arena, bool, body->terms.count);
  EACH (term, body->terms)
    if (!emitter->values[(*term)->index]) {
      mark_probe_operands(emitter, *term, needed_later);
      EACH_OPERAND (operand, *term)
        needed_later[(*operand)->index] = true;
    }
  EACH (term, body->terms) {
    int index = (*term)->index;
    bool is_local = emitter->values[index] && (*term)->span & SPAN_ROW && (*term)->kind != TERM_LOAD &&
                    !term_joins_loads(*term) && !emitter->kept[index];
    if (is_local && needed_later[index])
      keep_past_loop(emitter, *term);
  }
  if (emitter->loop.length) {
    text_print(&emitter->before, "EACH_ROW (row) {\n");
    emit_indented(&emitter->before, 1, emitter->loop.data);
    text_print(&emitter->before, "}\n");
  }
  emitter->loop = text_new(emitter->arena);
}

// False if no amax was left.
static bool emit_round(Emitter *emitter, bool is_first) {
  const bool *wanted = find_next_round(emitter);
  bool any = false;
  EACH (term, emitter->spec->body->terms)
    if (wanted[(*term)->index] && !term_spans_tile(*term))
      emit_term_and_writes(emitter, *term);
  end_loop(emitter);
  if (is_first && emitter->spec->geometry.most_blocks) // Most inputs are dead by now, which leaves registers for this.
    text_print(&emitter->before, "fetch_next();\n");
  EACH (term, emitter->spec->body->terms)
    if (wanted[(*term)->index]) {
      emit_term_and_writes(emitter, *term);
      any = true;
    }
  return any;
}

void emit_early_loops(Emitter *emitter) {
  for (bool is_first = true; emit_round(emitter, is_first); is_first = false)
    ;
}
