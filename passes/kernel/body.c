#include "passes/kernel/body.h"

#include <stdlib.h>

bool body_is_bare_gemm(const Body *body) {
  return body->products.count == 1 && body->terms.count == 1 && body->writes.count == 1 &&
         body->writes.items[0].node == body->products.items[0]->node;
}

bool body_can_be_left_to_library(const Body *body) { return body_is_bare_gemm(body) && !body->experts; }

bool body_is_route(const Body *body) { return body_count_terms(body, TERM_ROUTE, SPAN_ROW); }

int body_count_terms(const Body *body, TermKind kind, Span span) {
  int count = 0;
  EACH (term, body->terms)
    count += (*term)->kind == kind && (*term)->span == span;
  return count;
}

int body_count_writes(const Body *body, WriteKind kind, Span span) {
  int count = 0;
  EACH (write, body->writes)
    count += write->kind == kind && write->access.span == span;
  return count;
}

static bool is_indexed(const Term *term) {
  const AxisMap *columns = term->access.columns;
  return term->kind == TERM_INDEXED_OP || term->kind == TERM_INDEXED_LOAD ||
         (term->kind == TERM_LOAD && columns && !columns->window.size);
}

int body_count_indexed(const Body *body) {
  int count = 0;
  EACH (term, body->terms)
    count += is_indexed(*term) && (*term)->span != SPAN_SCALAR;
  return count;
}

int body_widest_transpose(const Body *body) {
  int bytes = 0;
  EACH (write, body->writes)
    if (write->kind == WRITE_TRANSPOSED)
      bytes = MAX(bytes, dtypes[write->node->dtype].bytes);
  return bytes;
}

bool body_has_blocks(const Body *body) {
  return body_count_terms(body, TERM_BLOCK_AMAX, SPAN_FULL) || body_count_terms(body, TERM_BLOCK_AMAX, SPAN_COLUMN) ||
         body_count_writes(body, WRITE_BLOCK_SCALES, SPAN_FULL);
}

bool body_casts_to_fp8(const Body *body) {
  bool casts = false;
  EACH (term, body->terms)
    casts |= (*term)->kind == TERM_COMPUTE && node_is_fp8_cast((*term)->node);
  return casts;
}

bool term_computes(const Term *term) { return term->kind == TERM_COMPUTE || term->kind == TERM_CONCAT; }

bool term_picks_rows(const Term *term) {
  return term->kind == TERM_LOAD && (term->sources[1] || access_maps_rows(term->access));
}

static bool loads_nearby(Access a, Access b, int64_t column) {
  enum { WIDEST_HEAD = 256 };
  return llabs(axis_maps_apply(a.columns, a.offset + column) - axis_maps_apply(b.columns, b.offset + column)) <=
         WIDEST_HEAD;
}

// Whether the same thread block has the other load's elements at hand for this one. Plain loads count as the earlier.
static bool comes_first(const Body *body, const Term *other, const Term *term) {
  return other->kind == TERM_LOAD && other->sources[0] == term->sources[0] && term->access.columns &&
         (!other->access.columns || other->index < term->index) && loads_nearby(other->access, term->access, 0) &&
         loads_nearby(other->access, term->access, body->domain.columns.factor - 1);
}

bool term_rereads(const Body *body, const Term *term) {
  EACH (other, body->terms)
    if (comes_first(body, *other, term))
      return true;
  return false;
}

bool term_spans_tile(const Term *term) { return term->kind == TERM_BLOCK_AMAX && term->node->attributes.block[0] > 1; }

bool body_needs_square_tiles(const Body *body) {
  bool square = false;
  EACH (term, body->terms)
    square |= term_spans_tile(*term);
  EACH (write, body->writes)
    square |= write->kind == WRITE_BLOCK_SCALES &&
              (write->node->attributes.block[0] > 1 || block_scales_are_transposed(write->node));
  return square;
}

Dim body_rows_in_a_batch(const Body *body) {
  Dim rows;
  return dim_divide(body->domain.rows, body->batches, &rows) ? rows : body->domain.rows;
}

bool body_is_single_block(const Body *body) {
  Dim elements = domain_elements(body->domain, SPAN_FULL);
  return body->layout == LAYOUT_FLAT && dim_is_fixed(elements) && elements.factor <= LARGEST_SINGLE_BLOCK;
}

bool body_computes(const Body *body, const Node *node) {
  EACH (term, body->terms)
    if ((*term)->node == node && term_computes(*term))
      return true;
  return false;
}

static Dim bytes_of(Dim elements, const Node *node) {
  return dim_multiply(dim_over_experts(elements, node->experts), dim_fixed(dtypes[node->dtype].bytes));
}

static Dim distinct_bytes(const Body *body, Access access, Span span, const Node *node) {
  Dim bytes = bytes_of(domain_elements(body->domain, span), node);
  return axis_maps_distinct(access.columns, axis_maps_distinct(access.rows, bytes));
}

// The stretch of each row from the first column that a load takes to the last.
static Dim bytes_within_reach(const Body *body, const Term *term) {
  enum { HEAD = 128 }; // A view of half of each head still reaches over the whole of the last one.
  Access access = term->access;
  int64_t first = axis_maps_apply(access.columns, access.offset) / HEAD * HEAD;
  int64_t end = (axis_maps_apply(access.columns, access.offset + body->domain.columns.factor - 1) / HEAD + 1) * HEAD;
  Dim all = node_bytes(term->sources[0]), each_column;
  bool is_part = dim_is_fixed(access.width) && first < end && end - first < access.width.factor &&
                 dim_divide(all, access.width, &each_column);
  return is_part ? dim_multiply(each_column, dim_fixed(end - first)) : all;
}

// Memory gives a value once, in however many orders the same threads then take it.
static Dim bytes_not_yet_read(const Body *body, const Term *term) {
  Dim bytes = distinct_bytes(body, term->access, term->span, term->node), left = bytes_within_reach(body, term);
  EACH (other, body->terms)
    if (comes_first(body, *other, term) &&
        !dim_add(left, dim_negate(distinct_bytes(body, (*other)->access, (*other)->span, term->node)), &left))
      return bytes;
  return left.factor <= 0 ? dim_fixed(0) : dim_estimate(left) < dim_estimate(bytes) ? left : bytes;
}

Dim term_bytes_read(const Body *body, const Term *term) {
  if (!term->sources[0] || (body->guard && term->index > body->guard->index))
    return dim_fixed(0);
  bool moves = node_class(term->node) == CLASS_VIEW || node_class(term->node) == CLASS_EXPERTS;
  if (term->kind == TERM_INDEXED_LOAD || (term->kind == TERM_INDEXED_OP && !moves))
    return dim_multiply(dim_over_experts(node_elements(term->sources[0]), term->sources[0]->experts),
                        dim_fixed(dtypes[term->node->dtype].bytes));
  return term->kind == TERM_LOAD && term->access.columns ? bytes_not_yet_read(body, term)
                                                         : distinct_bytes(body, term->access, term->span, term->node);
}

Dim write_bytes(const Body *body, const Write *write) {
  if (write->kind == WRITE_BLOCK_SCALES || write_regroups_columns(write))
    return write->access.offset ? dim_fixed(0) : node_bytes(write->node);
  return distinct_bytes(body, write->access, write->access.span, write->node);
}

// A typical batch is that of all open dimensions together. A table for each sequence has only some of them.
static double estimate_within(const Body *body, Dim bytes) {
  enum { TYPICAL_SEQUENCE = 512 };
  uint64_t powers = dim_over_routing(bytes).powers;
  bool lacks_some = powers && powers != dim_over_routing(domain_elements(body->domain, SPAN_FULL)).powers;
  return dim_estimate(bytes) / (lacks_some ? TYPICAL_SEQUENCE : 1);
}

double body_bytes_read(const Body *body) {
  double bytes = 0;
  EACH (term, body->terms)
    bytes += estimate_within(body, term_bytes_read(body, *term));
  return bytes;
}

double body_bytes_moved(const Body *body) {
  double bytes = body_bytes_read(body);
  EACH (write, body->writes)
    bytes += estimate_within(body, write_bytes(body, write));
  return bytes;
}

bool write_regroups_columns(const Write *write) {
  return write->kind == WRITE_FOLDED && write->access.span == SPAN_COLUMN &&
         !dim_equal(write->access.width, node_elements(write->node));
}

bool body_writes_before(const Body *body, const Write *write) {
  for (const Write *earlier = body->writes.items; earlier < write; earlier++)
    if (earlier->node == write->node)
      return true;
  return false;
}

static bool is_side(const Term *term, DType dtype) {
  if (term->kind != TERM_LOAD)
    return term->node->dtype == dtype && term_joins_loads(term);
  const AxisMap *columns = term->access.columns;
  return term->span == SPAN_FULL && term->node->dtype == dtype && !term->sources[0]->amax && !term_picks_rows(term) &&
         axis_maps_have(columns, MAP_CLIPS) && window_is_whole_chunk(columns->window);
}

bool term_joins_loads(const Term *term) {
  return term->kind == TERM_CONCAT && term->operands[1] && term->first_side->columns != term->access.columns &&
         is_side(term->operands[0], term->node->dtype) && is_side(term->operands[1], term->node->dtype);
}
