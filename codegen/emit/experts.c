#include "codegen/emit/experts.h"

#include "codegen/emit/addresses.h"

static const char *strips_text(const Emitter *emitter, const Cover *cover) {
  Dim per_row = {cover->along.factor, .powers = cover->along.powers};
  return FORMAT("Strips{%d, %d, %s%s}", cover->height, cover->unit,
                cover->visits_all ? "ALL_EXPERTS" : "CHOSEN_EXPERTS",
                dim_is(per_row, 1) ? "" : FORMAT(", %s", emitter_dim(emitter, per_row)));
}

static const char *blocks_text(const Emitter *emitter, Dim size, int each) {
  return dim_is_fixed(size) ? FORMAT("%d", (int)size_estimate(blocks_for(size, each)))
                            : FORMAT("blocks_over(%s, %d)", emitter_dim(emitter, size), each);
}

static const char *route_arguments(Emitter *emitter, Node *route, bool written) {
  const Routing *routing = node_routing(route);
  return FORMAT("%s, %s, %d", emitter_parameter(emitter, route, BUFFER_VALUE, written),
                emitter_dim(emitter, routing->slots), routing->experts);
}

static const char *seating(Emitter *emitter, const Cover *cover) {
  Node *route = emitter->spec->body->route;
  const char *across = blocks_text(emitter, cover->across, cover->width);
  Text out = text_new(emitter->arena);
  if (route)
    text_print(&out, "Order order = read_order(%s);\n", route_arguments(emitter, route, false));
  if (cover->along.routing)
    text_print(&out, "Seat seat = order.seat(%s, %s%s)%s;\nif (seat.is_spare)\n  return;\n",
               strips_text(emitter, cover), across, cover->bands > 1 ? FORMAT(", %d", cover->bands) : "",
               cover->axis == SPAN_COLUMN ? ".turned()" : "");
  else
    text_print(&out, "Seat seat = seat_among_equals(%s, %s);\n", blocks_text(emitter, cover->along, cover->height),
               across);
  text_print(&out, "Expert expert = %s;\n", route ? "order.expert(seat.expert)" : "{seat.expert}");
  return out.data;
}

const char *emit_seating(Emitter *emitter) { return seating(emitter, &emitter->spec->geometry.cover); }

const char *emit_strips(const Emitter *emitter) { return strips_text(emitter, &emitter->spec->geometry.cover); }

// The expert's strips: how many there are, or the number of the first.
static const char *own_strips(const Emitter *emitter, bool first) {
  const Cover *cover = &emitter->spec->geometry.cover;
  if (cover->along.routing)
    return FORMAT("%s.%s(expert)", emit_strips(emitter), first ? "first" : "count");
  return FORMAT("%s%s", first ? "expert.index * " : "", blocks_text(emitter, cover->along, cover->height));
}

// Each strip has room for as many partial results as cover_partials gives.
const char *emit_partials_address(Emitter *emitter, const Write *write, bool written) {
  const Cover *cover = &emitter->spec->geometry.cover;
  const char *across = blocks_text(emitter, cover->across, cover->width);
  const char *in_strip = write->access.span == cover->axis   ? FORMAT("%d * %s", cover->height, across)
                         : write->access.span == SPAN_SCALAR ? across
                                                             : emitter_dim(emitter, node_elements(write->node));
  return FORMAT("%s + %s * %s", emitter_parameter(emitter, write->node, BUFFER_PARTIALS, written),
                own_strips(emitter, true), in_strip);
}

KernelText emit_sort(Arena *arena, const KernelSpec *spec, const char *name) {
  Emitter state = emitter_new(arena, spec), *emitter = &state;
  const Term *term = spec->body->terms.items[0];
  int threads = geometry_threads(&spec->geometry);
  const char *source = emitter_parameter(emitter, term->sources[0], BUFFER_VALUE, false);
  return emitter_finish(emitter, FORMAT("%d", threads), name,
                        FORMAT("  sort_by_%s<%d>(%s, {%s});\n", term->node->op == OP_ROUTE ? "ids" : "ends", threads,
                               source, route_arguments(emitter, term->node, true)));
}

KernelText emit_finisher(Arena *arena, const KernelSpec *spec, const Write *write, int across, const char *name) {
  Emitter state = emitter_new(arena, spec), *emitter = &state;
  const Cover *cover = &spec->geometry.cover;
  Cover results = cover_of_results(write->node, across);
  Span span = write->access.span;
  Text parts = text_new(arena), out = text_new(arena);
  if (span != cover->axis)
    text_join(&parts, " * ", own_strips(emitter, false));
  if (span == cover->axis || span == SPAN_SCALAR)
    text_join(&parts, " * ", blocks_text(emitter, cover->across, cover->width));
  emit_indented(&out, 1, seating(emitter, &results));
  const char *partials = emit_partials_address(emitter, write, false);
  text_print(&out, "  fold_partials<%s, %d, %d>(%s, %s, %s, %s, seat.row_block);\n", emit_fold_name(write->node),
             across, PARTIALS_THREADS, address_of(emitter, stored_by(write, BUFFER_VALUE)), partials,
             emitter_dim(emitter, results.along), parts.data);
  return emitter_finish(emitter, FORMAT("%d", PARTIALS_THREADS), name, out.data);
}
