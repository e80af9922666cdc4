#include "codegen/emit/cover.h"

#include "runtime/gemm_call.h"

static bool writes_without(const Body *body, Span axis) {
  EACH (write, body->writes)
    if (!(write->access.span & axis))
      return true;
  return false;
}

// A token's row is gathered once for each of its experts, at times far apart. A narrow band of all tokens stays in L2.
static int choose_bands(const Body *body, int columns) {
  enum { WIDEST_BAND = 256 };
  bool rereads = false;
  EACH (term, body->terms)
    rereads |= (*term)->kind == TERM_LOAD && (*term)->span == SPAN_FULL && (*term)->access.gathered &&
               axis_maps_have((*term)->access.rows, MAP_REPEATS);
  if (!rereads || body->products.count || !dim_is_fixed(body->domain.columns) || columns > WIDEST_BAND)
    return 1;
  int across = (int)size_estimate(blocks_for(body->domain.columns, columns)), width = WIDEST_BAND / columns;
  while (across % width)
    width--;
  return width > 1 ? across / width : 1;
}

// A transposed copy's lines get zeros up to where the next expert's start.
Cover cover_of_body(const Body *body, int rows, int columns) {
  Domain domain =
      body->layout == LAYOUT_FLAT ? (Domain){dim_fixed(1), domain_elements(body->domain, SPAN_FULL)} : body->domain;
  if (domain.columns.routing)
    return (Cover){body->experts,
                   SPAN_COLUMN,
                   domain.columns,
                   domain.rows,
                   columns,
                   rows,
                   MAX(columns, GROUP_ALIGNMENT),
                   .visits_all = writes_without(body, SPAN_COLUMN)};
  int unit = body_widest_transpose(body) ? MAX(rows, GROUP_ALIGNMENT) : rows;
  return (Cover){body->experts,
                 SPAN_ROW,
                 domain.rows,
                 domain.columns,
                 rows,
                 columns,
                 unit,
                 writes_without(body, SPAN_ROW),
                 choose_bands(body, columns)};
}

Cover cover_of_results(const Node *node, int each) {
  return (Cover){node->experts, SPAN_ROW, node_elements(node), dim_fixed(1), each, 1, each, .visits_all = true};
}

Size cover_strips(const Cover *cover) {
  if (!cover->along.routing)
    return size_times(blocks_for(cover->along, cover->height), cover->experts);
  Size strips = {size_of_dim(cover->along).extent, .room = cover->unit, .divisor = cover->unit,
                 .multiple = cover->unit / cover->height, .least = 1};
  *(cover->visits_all ? &strips.plus : &strips.groups) = cover->experts;
  return strips;
}

Product cover_partials(const Cover *cover, const Write *write) {
  Size across = blocks_for(cover->across, cover->width);
  Span span = write->access.span;
  return (Product){cover_strips(cover), span == cover->axis   ? size_times(across, cover->height)
                                        : span == SPAN_SCALAR ? across
                                                              : size_of_dim(node_elements(write->node))};
}
