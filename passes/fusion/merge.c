#include "passes/fusion/merge.h"

#include <stdlib.h>

#include "passes/fusion/limits.h"
#include "passes/kernel/build.h"

enum {
  MOST_PARTNERS = 24,   // Bounds the search when very many kernels read one value.
  WORTHWHILE_SHARE = 16 // Large kernels must share this fraction of their traffic to be worth the registers.
};

typedef enum {
  // Otherwise a row amax would take its cast into a kernel of whole rows, which can write no transposed copy, before it
  // has met the column amax that reads the same bytes.
  ROUND_SIBLINGS,
  ROUND_PRODUCERS, // A row statistic joins its users before an unrelated merge can turn its kernel into tiles.
  ROUND_ANY,
  ROUND_LAUNCHES, // Tiny kernels that share nothing: one GEMM's scales, scales for backward, or the updates of state.
} Round;

typedef struct {
  Round round;
  Schedule *schedule;
  Arena *arena;
  StepList *readers; // By node id. May hold steps that have since merged.
  bool *follows;     // By position: scratch for finds_path.
} Merger;

typedef struct {
  Step *first, *second; // In schedule order.
  Domain domain;
  double saving;
} Merge;

static Step *survivor(Step *step) {
  while (step->merged_into)
    step = step->merged_into;
  return step;
}

static const char *refusal(const Merger *merger, const Merge *merge, const Body *body) {
  const char *obstacle = limits_obstacle(body, merger->schedule->fusions);
  if (obstacle)
    return obstacle;
  if (limits_crowds_registers(body, &merge->first->body, &merge->second->body))
    return "their loads would not fit in registers together";

  if (body_count_indexed(body) > body_count_indexed(&merge->first->body) + body_count_indexed(&merge->second->body))
    return "their shapes differ";
  if (merge->first->phase == PHASE_UPDATE &&
      (!domain_equal(merge->first->body.domain, merge->second->body.domain) ||
       body->layout != merge->first->body.layout || body->layout != merge->second->body.layout))
    return "state is updated in place, by the threads that read it";
  return NULL;
}

static NodeList roots_of_both(Arena *arena, const Merge *merge) {
  NodeList roots = {0};
  EACH (root, merge->first->roots)
    PUSH(arena, roots, *root);
  EACH (root, merge->second->roots)
    PUSH(arena, roots, *root);
  return roots;
}

// The bytes saved over `domain`, or 0 if the merge is refused or not worth it. A tiny kernel's whole launch is saved.
static double saving_over(const Merger *merger, const Merge *merge, Domain domain) {
  Arena scratch = arena_scratch(merger->arena);
  const Body *first = &merge->first->body, *second = &merge->second->body;
  Body body =
      body_build(&merger->schedule->boundaries, &scratch, roots_of_both(&scratch, merge), (NodeList){0}, domain);
  double saving = 0;
  if (!refusal(merger, merge, &body))
    saving = merger->round == ROUND_LAUNCHES
                 ? body_bytes_moved(&body)
                 : body_bytes_read(first) + body_bytes_read(second) - body_bytes_read(&body);
  arena_release(&scratch);
  // Kernels of different domains merge in this round only if one reads all that the other does. Otherwise a large
  // kernel could absorb a scale that others would then have to wait for.
  if (merger->round == ROUND_SIBLINGS && !domain_equal(first->domain, second->domain) &&
      saving < MIN(body_bytes_read(first), body_bytes_read(second)))
    return 0;
  double smaller = MIN(body_bytes_moved(first), body_bytes_moved(second)),
         larger = MAX(body_bytes_moved(first), body_bytes_moved(second));
  return saving * WORTHWHILE_SHARE >= smaller || smaller * WORTHWHILE_SHARE <= larger ? saving : 0;
}

// Marks the steps between the two that need the first. If the second needs one of those, merging would make a cycle.
static bool finds_path(const Merger *merger, const Merge *merge) {
  const Schedule *schedule = merger->schedule;
  int start = merge->first->position;
  for (int position = start + 1; position <= merge->second->position; position++) {
    const Step *step = schedule->steps.items[position];
    merger->follows[position] = false;
    for (int i = 0; step && i < step->reads.count; i++) {
      const Step *source = schedule->producer[step->reads.items[i]->id];
      if (source && source->position >= start)
        merger->follows[position] |= source == merge->first ? step != merge->second : merger->follows[source->position];
    }
  }
  return merger->follows[merge->second->position];
}

// Whether the second is far behind the first, but needs nothing from between them. It can then join the first in place,
// with no search for a cycle.
static bool is_ready_early(const Merger *merger, const Merge *merge) {
  bool ready = merge->second->position - merge->first->position > FAR_APART;
  EACH (read, merge->second->reads) {
    const Step *source = merger->schedule->producer[(*read)->id];
    ready &= !source || source->position <= merge->first->position;
  }
  return ready;
}

static Merge evaluate(const Merger *merger, Step *a, Step *b) {
  Merge merge = {.first = a->position < b->position ? a : b, .second = a->position < b->position ? b : a};
  Domain domains[] = {merge.first->body.domain, merge.second->body.domain};
  for (int i = 0; i < (domain_equal(domains[0], domains[1]) ? 1 : 2); i++) {
    double saving = saving_over(merger, &merge, domains[i]);
    if (saving > merge.saving) {
      merge.saving = saving;
      merge.domain = domains[i];
    }
  }
  return merge;
}

// The merged kernel goes after the steps in between, except those that need it.
static void reorder(const Merger *merger, const Merge *merge) {
  Step **steps = merger->schedule->steps.items;
  int start = merge->first->position, end = merge->second->position, next = start, followers = 0;
  Arena scratch = arena_scratch(merger->arena);
  Step **later = NEW_ARRAY(&scratch, Step *, end - start);
  finds_path(merger, merge);
  for (int position = start + 1; position < end; position++)
    *(merger->follows[position] ? &later[followers++] : &steps[next++]) = steps[position];
  steps[next++] = merge->first;
  for (int i = 0; i < followers; i++)
    steps[next++] = later[i];
  steps[next] = NULL;
  for (int position = start; position < end; position++)
    if (steps[position])
      steps[position]->position = position;
  arena_release(&scratch);
}

static Step *commit(const Merger *merger, const Merge *merge) {
  Schedule *schedule = merger->schedule;
  Step *kept = merge->first;
  if (is_ready_early(merger, merge))
    schedule->steps.items[merge->second->position] = NULL;
  else
    reorder(merger, merge);
  kept->roots = roots_of_both(schedule->graph->arena, merge);
  step_set_body(kept,
                body_build(&schedule->boundaries, schedule->graph->arena, kept->roots, (NodeList){0}, merge->domain));
  kept->depth = MAX(kept->depth, merge->second->depth);
  merge->second->merged_into = kept;
  EACH (root, kept->roots)
    schedule->producer[(*root)->id] = kept;
  return kept;
}

static void add_partner(Arena *arena, StepList *partners, const Step *step, Step *partner) {
  partner = partner ? survivor(partner) : NULL;
  EACH (known, *partners)
    if (*known == partner)
      return;
  if (partner && partner != step && !partner->is_gemm && partner->phase == step->phase &&
      partners->count < MOST_PARTNERS)
    PUSH(arena, *partners, partner);
}

// Such as the scale of a cast that only backward makes.
static bool is_only_kept(const Merger *merger, const Step *step) {
  EACH (root, step->roots)
    EACH (reader, merger->readers[(*root)->id])
      if ((*reader)->phase == step->phase)
        return false;
  return true;
}

static StepList tiny_partners_of(const Merger *merger, Arena *arena, const Step *step) {
  const Schedule *schedule = merger->schedule;
  StepList partners = {0};
  EACH (root, step->roots)
    EACH (reader, merger->readers[(*root)->id])
      for (int i = 0; (*reader)->is_gemm && i < (*reader)->reads.count; i++)
        add_partner(arena, &partners, step, schedule->producer[(*reader)->reads.items[i]->id]);
  for (int position = step->position + 1;
       step->phase == PHASE_UPDATE && position < schedule->steps.count && partners.count < MOST_PARTNERS; position++)
    add_partner(arena, &partners, step, schedule->steps.items[position]);
  int end = step->phase == PHASE_FORWARD && is_only_kept(merger, step) ? step->position + MOST_PARTNERS : 0;
  for (int position = step->position + 1; position < MIN(end, schedule->steps.count); position++)
    if (schedule->steps.items[position] && is_only_kept(merger, schedule->steps.items[position]))
      add_partner(arena, &partners, step, schedule->steps.items[position]);
  return partners;
}

static StepList partners_of(const Merger *merger, Arena *arena, const Step *step) {
  if (merger->round == ROUND_LAUNCHES)
    return tiny_partners_of(merger, arena, step);
  StepList partners = {0};
  EACH (read, step->reads)
    add_partner(arena, &partners, step, merger->schedule->producer[(*read)->id]);
  const NodeList *touched[] = {&step->roots, &step->reads};
  for (int list = 0; list < COUNT_OF(touched); list++)
    EACH (node, *touched[list]) {
      const StepList *readers = &merger->readers[(*node)->id];
      for (int i = 0; i < readers->count && partners.count < MOST_PARTNERS; i++)
        add_partner(arena, &partners, step, readers->items[i]);
    }
  return partners;
}

static bool uses_row_sum(const Merger *merger, const Step *user, const Step *producer) {
  EACH (term, user->body.terms)
    if ((*term)->kind == TERM_LOAD && ((*term)->span == SPAN_ROW || access_group((*term)->access)) &&
        (*term)->node->op == OP_SUM && merger->schedule->producer[(*term)->node->id] == producer)
      return true;
  return false;
}

static bool fits_round(const Merger *merger, const Step *a, const Step *b) {
  if (merger->round == ROUND_LAUNCHES)
    return body_is_single_block(&a->body) && body_is_single_block(&b->body);
  if (merger->round == ROUND_PRODUCERS)
    return uses_row_sum(merger, a, b) || uses_row_sum(merger, b, a);
  return merger->round == ROUND_ANY || a->depth == b->depth;
}

// The largest saving wins; among equals, the partner that can run soonest.
static Merge best_merge(const Merger *merger, Step *step) {
  Arena scratch = arena_scratch(merger->arena);
  StepList partners = partners_of(merger, &scratch, step);
  Merge best = {0};
  int best_depth = 0;
  EACH (partner, partners) {
    int depth = (*partner)->depth;
    if (!fits_round(merger, step, *partner))
      continue;
    Merge merge = evaluate(merger, step, *partner);
    bool better = merge.saving > best.saving || (merge.saving > 0 && merge.saving == best.saving && depth < best_depth);
    if (better && (is_ready_early(merger, &merge) || !finds_path(merger, &merge))) {
      best = merge;
      best_depth = depth;
    }
  }
  arena_release(&scratch);
  return best;
}

static int by_depth(const void *left, const void *right) {
  const Step *a = *(Step *const *)left, *b = *(Step *const *)right;
  return a->depth != b->depth ? a->depth - b->depth : a->position - b->position;
}

static void merge_round(const Merger *merger) {
  StepList kernels = {0};
  EACH (step, merger->schedule->steps)
    if (*step && !(*step)->is_gemm)
      PUSH(merger->arena, kernels, *step);
  if (kernels.count)
    qsort(kernels.items, (size_t)kernels.count, sizeof(Step *), by_depth);
  EACH (kernel, kernels)
    for (Step *step = *kernel; step && !step->merged_into;) {
      Merge merge = best_merge(merger, step);
      step = merge.first ? commit(merger, &merge) : NULL;
    }
}

void merge_kernels(Schedule *schedule) {
  Arena scratch = arena_scratch(schedule->graph->arena);
  Merger merger = {ROUND_SIBLINGS, schedule, &scratch, NEW_ARRAY(&scratch, StepList, schedule->graph->nodes.count),
                   NEW_ARRAY(&scratch, bool, schedule->steps.count)};
  EACH (step, schedule->steps)
    EACH (read, (*step)->reads)
      PUSH(&scratch, merger.readers[(*read)->id], *step);
  for (; merger.round <= ROUND_LAUNCHES; merger.round++)
    merge_round(&merger);
  arena_release(&scratch);
}

// Walks back from the second kernel along what needs the first. finds_path has marked those steps.
static Obstacle obstacle_between(const Merger *merger, const Merge *merge) {
  const Schedule *schedule = merger->schedule;
  Obstacle obstacle = {0};
  bool *needed = NEW_ARRAY(merger->arena, bool, schedule->steps.count);
  needed[merge->second->position] = true;
  for (int position = merge->second->position; position > merge->first->position; position--) {
    const Step *step = schedule->steps.items[position];
    if (!needed[position] || !merger->follows[position])
      continue;
    if (step->is_gemm)
      return (Obstacle){.reason = "a GEMM has to run between them"};
    EACH (read, step->reads) {
      const Step *source = schedule->producer[(*read)->id];
      obstacle.awaited = source == merge->first ? *read : obstacle.awaited;
      needed[source ? source->position : position] = true;
    }
  }
  return obstacle;
}

Obstacle merge_obstacle(Schedule *schedule, Step *first, Step *second) {
  Arena scratch = arena_scratch(schedule->graph->arena);
  Merger merger = {ROUND_ANY, schedule, &scratch, .follows = NEW_ARRAY(&scratch, bool, schedule->steps.count)};
  Merge merge = {first, second, .domain = second->body.domain};
  Body body = body_build(&schedule->boundaries, &scratch, roots_of_both(&scratch, &merge), (NodeList){0}, merge.domain);
  Obstacle obstacle = finds_path(&merger, &merge) ? obstacle_between(&merger, &merge)
                                                  : (Obstacle){refusal(&merger, &merge, &body), body.awaited};
  if (!obstacle.reason && !obstacle.awaited)
    obstacle.reason = evaluate(&merger, first, second).saving > 0 ? "other merges were made first"
                                                                  : "they share too little to be worth the registers";
  arena_release(&scratch);
  return obstacle;
}
