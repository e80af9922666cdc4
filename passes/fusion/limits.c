#include "passes/fusion/limits.h"

enum { MOST_TERMS = 256, MOST_FULL_LOADS = 6, MOST_LOADS_IN_FLIGHT = 8, MOST_TRANSPOSES = 4, MOST_BUFFERS = 48 };

// A whole-tensor amax does not walk rows until two-stage-amax has split it.
static bool is_unsplit_amax(const Write *write) {
  const Node *node = write->node;
  return write->kind == WRITE_FOLDED && write->access.span == SPAN_SCALAR && node->amax && !node->operands[0]->amax &&
         node->operands[0]->shape.rank > 1;
}

static bool pairs_amax_with_cast(const Body *body) {
  bool records_amax = false;
  EACH (write, body->writes) {
    bool feeds_kernel = false;
    EACH (term, body->terms)
      for (int i = 0; i < COUNT_OF((*term)->operands); i++)
        feeds_kernel |= (*term)->operands[i] && (*term)->operands[i]->node == write->node;
    records_amax |= write->node->amax && !feeds_kernel;
  }
  return records_amax && body_casts_to_fp8(body);
}

// The rows that a short fold joins count as one, and a value for each group of columns as none.
static bool is_full_load(const Term *term) {
  const AxisMap *rows = term->access.rows, *columns = term->access.columns;
  return term->kind == TERM_LOAD && term->span == SPAN_FULL &&
         !(rows && rows->kind == MAP_SHIFTS && rows->start.factor) && !(columns && columns->window.size == 1);
}

static int loads_in_flight(const Body *body) {
  int loads = 0;
  EACH (term, body->terms)
    loads += is_full_load(*term);
  return loads;
}

bool limits_crowds_registers(const Body *merged, const Body *first, const Body *second) {
  return !body_is_single_block(merged) &&
         loads_in_flight(merged) > MAX(MOST_LOADS_IN_FLIGHT, MAX(loads_in_flight(first), loads_in_flight(second)));
}

const char *limits_obstacle(const Body *body, Fusions fusions) {
  if (body->refusal)
    return body->refusal;
  EACH (write, body->writes)
    if (is_unsplit_amax(write))
      return "a whole-tensor amax shares no work until two-stage-amax splits it";
  if (!(fusions & FUSE_AMAX_CAST) && pairs_amax_with_cast(body))
    return "fuse-amax-cast is off";
  int transposes = body_count_writes(body, WRITE_TRANSPOSED, SPAN_FULL);
  if (!(fusions & FUSE_TRANSPOSE) && transposes)
    return "fuse-transpose is off";
  int full_loads = 0;
  EACH (term, body->terms)
    full_loads += is_full_load(*term) && !term_rereads(body, *term) && !body_is_single_block(body);
  if (body->terms.count > MOST_TERMS || full_loads > MOST_FULL_LOADS || transposes > MOST_TRANSPOSES ||
      body->reads.count + body->writes.count > MOST_BUFFERS)
    return "together they are too much work for one kernel";
  return NULL;
}
