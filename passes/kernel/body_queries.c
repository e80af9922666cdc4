// Counts and costs of a finished Body.
#include "passes/kernel/body.h"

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

int body_count_indexed(const Body *body) {
  int count = 0;
  EACH (term, body->terms)
    count += ((*term)->kind == TERM_INDEXED_OP || (*term)->kind == TERM_INDEXED_LOAD) && (*term)->span != SPAN_SCALAR;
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

bool term_picks_rows(const Term *term) {
  return term->kind == TERM_LOAD && (term->sources[1] || access_maps_rows(term->access));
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

bool body_is_single_block(const Body *body) {
  Dim elements = domain_elements(body->domain, SPAN_FULL);
  return body->layout == LAYOUT_FLAT && dim_is_fixed(elements) && elements.factor <= LARGEST_SINGLE_BLOCK;
}

bool body_computes(const Body *body, const Node *node) {
  EACH (term, body->terms)
    if ((*term)->node == node && (*term)->kind == TERM_COMPUTE)
      return true;
  return false;
}

static Dim bytes_of(Dim elements, const Node *node) {
  return dim_multiply(dim_over_experts(elements, node->experts), dim_fixed(dtypes[node->dtype].bytes));
}

Dim term_bytes_read(const Body *body, const Term *term) {
  if (!term->sources[0] || (body->guard && term->index > body->guard->index))
    return dim_fixed(0);
  bool moves = node_class(term->node) == CLASS_VIEW || node_class(term->node) == CLASS_EXPERTS;
  if (term->kind == TERM_INDEXED_LOAD || (term->kind == TERM_INDEXED_OP && !moves))
    return dim_multiply(dim_over_experts(node_elements(term->sources[0]), term->sources[0]->experts),
                        dim_fixed(dtypes[term->node->dtype].bytes));
  Dim bytes = bytes_of(domain_elements(body->domain, term->span), term->node), distinct;
  return dim_divide(bytes, term->access.rows.over, &distinct) ? distinct : bytes;
}

Dim write_bytes(const Body *body, const Write *write) {
  if (write->kind == WRITE_BLOCK_SCALES)
    return write->access.offset ? dim_fixed(0) : node_bytes(write->node);
  return bytes_of(domain_elements(body->domain, write->access.span), write->node);
}

double body_bytes_read(const Body *body) {
  double bytes = 0;
  EACH (term, body->terms)
    bytes += dim_estimate(term_bytes_read(body, *term));
  return bytes;
}

double body_bytes_moved(const Body *body) {
  double bytes = body_bytes_read(body);
  EACH (write, body->writes)
    bytes += dim_estimate(write_bytes(body, write));
  return bytes;
}

bool body_writes_before(const Body *body, const Write *write) {
  for (const Write *earlier = body->writes.items; earlier < write; earlier++)
    if (earlier->node == write->node)
      return true;
  return false;
}
