#include "passes/fusion/gemm_cost.h"

// The figures are from docs/studies.md.
#define BYTES_A_MICROSECOND 2.8e6
#define LAUNCH_MICROSECONDS 2.0
// A GEMM leaves memory nearly idle, but it runs at the GPU's power limit. So its epilogue's traffic still costs this
// share of a kernel's.
#define COST_OF_HIDDEN_TRAFFIC 0.6
// Instructions times lanes, in a microsecond, for one helper warp on each of the GPU's multiprocessors.
#define HELPER_SPEED (132 * 32 * 360.0)

// For one element, roughly.
static double instructions_of(const Term *term) {
  const Node *node = term->node;
  if (!(term->span & SPAN_ROW) || term->kind == TERM_COMBINE || (term->kind == TERM_CONCAT && !term->operands[1]))
    return 0;
  if (term->kind == TERM_INDEXED_OP || term->kind == TERM_INDEXED_LOAD)
    return 40;
  double share =
      term->span == SPAN_ROW || node->blockwise ? 1.0 / 8 : 1; // A thread does those once for eight elements.
  if (term->kind == TERM_BLOCK_AMAX)
    return 3;
  if (term->kind != TERM_COMPUTE)
    return 1.5 * share;
  double rounding = node->dtype == DTYPE_F32 ? 0 : 1.5;
  bool is_long =
      node->op == OP_DIV || (!*ops[node->op].symbol && node_class(node) == CLASS_MAP && !(ops[node->op].flags & EXACT));
  return share * (rounding + (node->op == OP_CAST ? 0 : !is_long ? 1 : node->op == OP_SIGMOID ? 8 : 16));
}

static double epilogue_microseconds(const Body *body, Tiling tiling) {
  double instructions = 0;
  EACH (term, body->terms)
    instructions += instructions_of(*term);
  EACH (write, body->writes)
    instructions += write->kind == WRITE_PLAIN ? 0.5 : 2;
  return instructions * dim_estimate(dim_over_experts(domain_elements(body->domain, SPAN_FULL), body->experts)) /
         (HELPER_SPEED * tiling.helpers);
}

static double traffic_microseconds(const Body *body) { return body_bytes_moved(body) / BYTES_A_MICROSECOND; }

static double gemm_microseconds(const Body *body, const Gemm *gemm, Tiling tiling) {
  double traffic = traffic_microseconds(body);
  double main_loop =
      tiling_microseconds(gemm, tiling, body->products.count * dim_estimate(domain_elements(body->domain, SPAN_FULL)));
  return MAX(MAX(main_loop + COST_OF_HIDDEN_TRAFFIC * traffic, traffic), epilogue_microseconds(body, tiling));
}

Tiling body_tiling(const Body *body) {
  Gemm gemm = gemm_describe(body->products.items[0]->node);
  Tiling wide = tiling_wide(), narrow = tiling_narrow(&gemm, body_is_bare_gemm(body));
  if (body->products.count > 1)
    return wide;
  if (!tiling_suits_wide(&gemm))
    return narrow;
  return gemm_microseconds(body, &gemm, wide) <= gemm_microseconds(body, &gemm, narrow) ? wide : narrow;
}

bool body_needs_narrow_twin(const Body *body) {
  return body->is_served && body->products.count == 1 && !body->guard && !dim_is_fixed(body->domain.rows) &&
         body_tiling(body).width == tiling_wide().width;
}

double body_microseconds(const Body *body) {
  if (!body->products.count || body->guard)
    return LAUNCH_MICROSECONDS + traffic_microseconds(body);
  Gemm gemm = gemm_describe(body->products.items[0]->node);
  return LAUNCH_MICROSECONDS + gemm_microseconds(body, &gemm, body_tiling(body));
}
