#include "passes/fusion/epilogues.h"

#include "passes/fusion/gemm_fusion.h"
#include "passes/gemm/tiling.h"
#include "passes/kernel/build.h"

static Domain domain_of(const Gemm *gemm) { return (Domain){gemm->rows, gemm->columns}; }

void generate_gemms(Schedule *schedule) {
  EACH (item, schedule->steps) {
    Step *step = *item;
    if (step && step->is_gemm &&
        (step->gemm.result->experts || (schedule->fusions & GENERATE_GEMMS && tiling_suits(&step->gemm))))
      step_set_body(step, body_build(&schedule->boundaries, schedule->graph->arena, step->roots, step->roots,
                                     domain_of(&step->gemm)));
  }
}

// Tries the fusion over each domain that could suit it, and keeps it in `best` if it saves more. Gives the reason why
// it is not possible or not worth it, or NULL.
static const char *consider(const Fuser *fuser, GemmFusion fusion, GemmFusion *best) {
  Domain domains[] = {fusion.consumer->body.domain, fusion.gemm->body.domain, domain_of(&fusion.gemm->gemm)};
  bool forced = fuser->schedule->fusions & FORCE_GEMM_CONSUMERS && !fusion.value;
  const char *reason = NULL;
  for (int i = 0; i < COUNT_OF(domains); i++) {
    if (i && domain_equal(domains[i], domains[i - 1]))
      continue;
    fusion.domain = domains[i];
    const char *obstacle = gemm_fusion_evaluate(fuser, &fusion);
    if (!obstacle && fusion.saving <= 0 && !forced)
      obstacle = "the epilogue would take so much longer than the main loop that a separate kernel is faster";
    if (!obstacle && (!best->gemm || fusion.saving > best->saving))
      *best = fusion;
    reason = !i || !obstacle ? obstacle : reason;
  }
  return reason;
}

// Each full-size value that the consumer computes from the GEMMs' results could be left to the epilogue.
static void consider_values(const Fuser *fuser, GemmFusion fusion, GemmFusion *best) {
  const Body *body = &fusion.consumer->body;
  Arena scratch = arena_scratch(fuser->arena);
  bool *from_gemm = NEW_ARRAY(&scratch, bool, body->terms.count);
  EACH (item, body->terms) {
    const Term *term = *item;
    const Step *source = term->kind == TERM_LOAD ? fuser->schedule->producer[term->node->id] : NULL;
    from_gemm[term->index] = source && (source == fusion.gemm || source == fusion.partner);
    for (int i = 0; term_computes(term) && i < COUNT_OF(term->operands) && term->operands[i]; i++)
      from_gemm[term->index] |= from_gemm[term->operands[i]->index];
    fusion.value = term->node;
    if (from_gemm[term->index] && term_computes(term) && term->span == SPAN_FULL)
      consider(fuser, fusion, best);
  }
  arena_release(&scratch);
}

// Another GEMM that the consumer reads, and that can share a kernel with this one; or NULL.
static Step *partner_for(const Fuser *fuser, const Step *gemm, const Step *consumer) {
  EACH (read, consumer->reads) {
    Step *other = fuser->schedule->producer[(*read)->id];
    if (other && other != gemm && other->phase == gemm->phase && body_is_bare_gemm(&other->body) &&
        gemm->body.products.count == 1 && !tiling_pair_obstacle(&gemm->gemm, &other->gemm))
      return other;
  }
  return NULL;
}

static void consider_consumer(const Fuser *fuser, Step *gemm, Step *consumer, GemmFusion *best) {
  Step *partners[] = {NULL, partner_for(fuser, gemm, consumer)};
  for (int i = 0; i < (partners[1] ? 2 : 1); i++) {
    GemmFusion fusion = {gemm, partners[i], .consumer = consumer};
    consumer->left_out_of_gemm = consider(fuser, fusion, best);
    if (consumer->left_out_of_gemm && gemm->phase != PHASE_PREPARE) // There, the value would outlive the call.
      consider_values(fuser, fusion, best);
  }
}

// With few tokens a GEMM is mostly its launch, so two of one shape share theirs even if nothing reads both: k and v.
static bool pair_with_sibling(Fuser *fuser, Step *gemm) {
  if (!gemm->body.is_served || gemm->body.guard || gemm->body.products.count > 1)
    return false;
  GemmFusion best = {0};
  Arena scratch = arena_scratch(fuser->arena);
  Node *shared = schedule_holder(fuser->schedule, gemm->gemm.operands[GEMM_A].node);
  StepList readers = fuser_readers_of(fuser, &scratch, (NodeList){&shared, 1, 1});
  EACH (item, readers) {
    Step *other = *item;
    if (other != gemm && other->phase == gemm->phase && other->body.products.count == 1 && !other->body.guard &&
        domain_equal(other->body.domain, gemm->body.domain) && !tiling_pair_obstacle(&gemm->gemm, &other->gemm))
      consider(fuser, (GemmFusion){gemm, .consumer = other}, &best);
  }
  arena_release(&scratch);
  if (best.gemm)
    gemm_fusion_commit(fuser, &best);
  return best.gemm;
}

// False if nothing more is worth fusing.
static bool fuse_best(Fuser *fuser, Step *gemm) {
  GemmFusion best = {0};
  Arena scratch = arena_scratch(fuser->arena);
  StepList readers = fuser_readers_of(fuser, &scratch, gemm->roots);
  EACH (reader, readers)
    if (!(*reader)->is_gemm && !(*reader)->body.guard && (*reader)->phase == gemm->phase)
      consider_consumer(fuser, gemm, *reader, &best);
  arena_release(&scratch);
  if (best.gemm)
    gemm_fusion_commit(fuser, &best);
  return best.gemm;
}

void fuse_gemm_consumers(Schedule *schedule) {
  Arena scratch = arena_scratch(schedule->graph->arena);
  Fuser fuser = fuser_new(schedule, &scratch);
  StepList gemms = {0};
  EACH (step, schedule->steps)
    if (*step && (*step)->body.products.count)
      PUSH(&scratch, gemms, *step);
  EACH (gemm, gemms)
    while (!(*gemm)->merged_into && fuse_best(&fuser, *gemm))
      ;
  EACH (gemm, gemms) // Only now, since consumers may have wanted other pairs.
    if (!(*gemm)->merged_into && pair_with_sibling(&fuser, *gemm))
      while (fuse_best(&fuser, *gemm))
        ;
  arena_release(&scratch);
}
