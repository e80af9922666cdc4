#include "codegen/emit/probes.h"

#include <inttypes.h>

#include "codegen/emit/maps.h"

static const char *const spans[] = {"SCALAR", "PER_ROW", "PER_COLUMN", "FULL"};

typedef struct {
  const Term *scaled, *x, *scale;
} CastParts;

static CastParts parts_of(const Term *cast) {
  const Term *scaled = cast->operands[0];
  while (scaled->kind == TERM_COMPUTE && node_clamped_operand(scaled->node, cast->node->dtype) >= 0)
    scaled = scaled->operands[node_clamped_operand(scaled->node, cast->node->dtype)];
  int x = scaled->kind == TERM_COMPUTE ? node_scaled_operand(scaled->node) : -1;
  return x < 0 ? (CastParts){scaled, scaled, NULL} : (CastParts){scaled, scaled->operands[x], scaled->operands[1 - x]};
}

static bool is_counted(const KernelSpec *spec, const Term *term) {
  return spec->instruments.stats && term->kind == TERM_COMPUTE && node_is_fp8_cast(term->node) && !spec->body->guard &&
         !spec->counted[term->node->id];
}

static bool is_watched(const KernelSpec *spec, const Term *term) {
  // A bare GEMM may run without its kernel, so a later launch scans its result.
  bool computes = (term->kind == TERM_PRODUCT && !body_can_be_left_to_library(spec->body)) ||
                  term->kind == TERM_COMPUTE || term->kind == TERM_ROW_FOLD || term->kind == TERM_GROUP_FOLD ||
                  term->kind == TERM_SHORT_FOLD || term->kind == TERM_INDEXED_OP;
  return spec->instruments.check_finite && computes && node_can_make_non_finite(term->node);
}

static bool may_excuse(const KernelSpec *spec, const Term *term, int operand) {
  return term->kind == TERM_COMPUTE && term->operands[operand] &&
         spec->meant_infinities[term->node->operands[operand]->id];
}

void count_probe_uses(const KernelSpec *spec, int *uses) {
  EACH (term, spec->body->terms) {
    uses[(*term)->index] += is_watched(spec, *term);
    for (int i = 0; is_watched(spec, *term) && i < COUNT_OF((*term)->operands); i++)
      if (may_excuse(spec, *term, i))
        uses[(*term)->operands[i]->index]++;
    if (!is_counted(spec, *term))
      continue;
    CastParts parts = parts_of(*term);
    uses[(*term)->index] += 2;
    uses[parts.scaled->index]++;
    uses[parts.x->index]++;
    if (parts.scale)
      uses[parts.scale->index]++;
  }
}

// The pieces of one value share a reading.
static const char *reading_for(Emitter *emitter, const Node *node, fp8c_probe_kind kind) {
  KernelProbes *probes = &emitter->result.probes;
  int place = 0;
  while (place < probes->count && (probes->items[place].node != node || probes->items[place].kind != kind))
    place++;
  if (place == probes->count)
    PUSH(emitter->arena, *probes, (KernelProbe){node, kind});
  return FORMAT("readings + %d", place);
}

static void emit_counter(Emitter *emitter, const Term *term) {
  CastParts parts = parts_of(term);
  const char *name = emitter_claim(emitter, term->node, "_counter");
  const char *scale = !parts.scale ? "1.0F"
                                   : FORMAT(parts.scaled->node->op == OP_DIV ? "div(1.0F, %s)" : "%s",
                                            emitter->values[parts.scale->index]);
  text_print(emitter_section(emitter, SPAN_SCALAR), "auto %s = cast_counter<%s, %s, %d>(block);\n", name,
             emit_type_name(term->node->dtype), spans[term->span], emitter->counters++);
  text_print(emitter_section(emitter, term->span), "%s.add(%s, %s, %s, %s, %s);\n", name,
             term->span & SPAN_ROW ? "row" : "0", emitter->values[parts.x->index], scale,
             emitter->values[parts.scaled->index], emitter->values[term->index]);
  text_print(emitter_last_section(emitter), "%s.share();\n", name);
  text_print(&emitter->after_barrier, "%s.finish(%s, %s);\n", name, reading_for(emitter, term->node, FP8C_CAST),
             emitter_dim(emitter, domain_elements(emitter->spec->body->domain, term->span)));
}

static bool is_mapped(const Term *term) { return access_is_mapped(term->access) && term->span != SPAN_SCALAR; }

// What gives an element's index: a width or a function, and an offset. Experts' values count as following one another.
static const char *index_arguments(const Emitter *emitter, const Term *term) {
  Access access = term->access;
  Dim elements = node_elements(term->node);
  const char *offset = FORMAT("%" PRId64, is_mapped(term) ? 0 : access.offset);
  if (term->node->experts)
    offset = FORMAT("%s + expert.%s * %s", offset, elements.routing ? "first" : "index",
                    emitter_dim(emitter, (Dim){elements.factor, .powers = elements.powers}));
  if (!is_mapped(term))
    return FORMAT("%s, %s", emitter_dim(emitter, access.width), offset);
  return FORMAT("[&](Index r, Index c) -> Index { return %s; }, %s", emit_flat_index(emitter, access), offset);
}

// A tile's scale is the same for all of its rows, but not for all tiles.
static void emit_watch(Emitter *emitter, const Term *term) {
  Text excuses = text_new(emitter->arena);
  for (int i = 0; i < COUNT_OF(term->operands); i++)
    if (may_excuse(emitter->spec, term, i))
      text_print(&excuses, ", %s", emitter->values[term->operands[i]->index]);
  Span place = is_mapped(term) ? term->access.span : term->span,
       span = term->node->blockwise ? term->access.span : place;
  text_print(emitter_section(emitter, place), "watch%s<%s%s>(block, %s, %s, %s, %s%s);\n",
             is_mapped(term) ? "_mapped" : "", spans[span],
             term->kind != TERM_COMPUTE && emitter->spec->meant_infinities[term->node->id] ? ", ONLY_NAN" : "",
             place & SPAN_ROW ? "row" : "0", emitter->values[term->index], reading_for(emitter, term->node, FP8C_VALUE),
             index_arguments(emitter, term), excuses.data);
}

void emit_probes(Emitter *emitter, const Term *term) {
  if (is_counted(emitter->spec, term))
    emit_counter(emitter, term);
  if (is_watched(emitter->spec, term))
    emit_watch(emitter, term);
}

void mark_probe_operands(const Emitter *emitter, const Term *term, bool *needed) {
  if (!is_counted(emitter->spec, term))
    return;
  CastParts parts = parts_of(term);
  needed[parts.scaled->index] = needed[parts.x->index] = needed[(parts.scale ? parts.scale : parts.x)->index] = true;
}
