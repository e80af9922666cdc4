#include "passes/fusion/gemm_fusion.h"

#include "passes/fusion/gemm_cost.h"
#include "passes/fusion/limits.h"
#include "passes/kernel/build.h"

enum { MOST_READERS = 32 };

// A step as it would be afterwards.
typedef struct {
  Step *step;
  NodeList roots;
  Body body;
} Change;

typedef struct {
  const Fuser *fuser;
  const GemmFusion *fusion;
  Arena *arena;
  StepList joined; // They become one step.
  Change fused;
  LIST(Change) others;
  bool *was_unread; // By place among the fused roots.
  int first, last;  // The positions between which steps move.
  bool *follows;    // By position from `first`: the step needs a joined one.
} Trial;

static void note_reads(const Fuser *fuser, Step *step) {
  EACH (read, step->reads)
    PUSH(fuser->arena, fuser->readers[(*read)->id], step);
}

Fuser fuser_new(Schedule *schedule, Arena *arena) {
  int count = schedule->graph->nodes.count;
  Fuser fuser = {schedule, arena, NEW_ARRAY(arena, StepList, count), NEW_ARRAY(arena, bool, count)};
  EACH (output, schedule->graph->outputs)
    fuser.is_output[schedule_holder(schedule, output->node)->id] = true;
  EACH (step, schedule->steps)
    if (*step)
      note_reads(&fuser, *step);
  return fuser;
}

static bool lists(StepList steps, const Step *step) {
  EACH (item, steps)
    if (*item == step)
      return true;
  return false;
}

StepList fuser_readers_of(const Fuser *fuser, Arena *arena, NodeList values) {
  StepList found = {0};
  EACH (value, values)
    EACH (reader, fuser->readers[(*value)->id])
      if (found.count < MOST_READERS && !(*reader)->merged_into && nodes_contain((*reader)->reads, *value) &&
          !lists(found, *reader))
        PUSH(arena, found, *reader);
  return found;
}

static NodeList reads_afterwards(const Trial *trial, const Step *step) {
  EACH (change, trial->others)
    if (change->step == step)
      return change->body.reads;
  return step->reads;
}

static NodeList without(Arena *arena, NodeList nodes, const Node *unwanted) {
  NodeList rest = {0};
  EACH (node, nodes)
    if (*node != unwanted)
      PUSH(arena, rest, *node);
  return rest;
}

// Of the steps that make these values; -1 if all are inputs.
static int last_position_among(const Schedule *schedule, NodeList values) {
  int last = -1;
  EACH (value, values)
    if (schedule->producer[(*value)->id])
      last = MAX(last, schedule->producer[(*value)->id]->position);
  return last;
}

// The readers of the GEMM that computed the value load it instead.
static const char *hand_over_value(Trial *trial, StepList readers) {
  Schedule *schedule = trial->fuser->schedule;
  Node *value = trial->fusion->value;
  const Step *producer = schedule->producer[value->id];
  if (producer && producer != trial->fusion->consumer && producer != trial->fusion->gemm)
    return "another step makes that value";
  EACH (read, trial->fusion->gemm->reads) {
    const Step *source = schedule->producer[(*read)->id];
    if (source && source->body.guard && body_computes(&source->body, value))
      return "the GEMM needs that value's own amax";
  }
  EACH (reader, readers) {
    if (!body_computes(&(*reader)->body, value) || lists(trial->joined, *reader))
      continue;
    Change change = {*reader, .roots = without(trial->arena, (*reader)->roots, value)};
    change.body = step_body_for(schedule, trial->arena, *reader, change.roots);
    if (change.body.refusal || body_count_indexed(&change.body) > body_count_indexed(&(*reader)->body))
      return "their shapes differ";
    PUSH(trial->arena, trial->others, change);
  }
  return NULL;
}

// Delayed scaling starts an empty history from the tensor's own amax, in a guarded kernel that reads the GEMM's result
// and that the cast waits for. That kernel seldom runs, so it can afford to multiply for itself, which breaks the
// cycle.
static void detach_guarded(Trial *trial, StepList readers, NodeList gemms) {
  const Step *consumer = trial->fusion->consumer;
  EACH (item, readers) {
    Step *reader = *item;
    // Experts' GEMMs cannot leave early, since each expert has a guard of its own.
    if (!reader->body.guard || reader->is_gemm || reader->body.experts ||
        !nodes_contain(consumer->reads, reader->roots.items[0]))
      continue;
    Change change = {
        reader, reader->roots,
        body_build(&trial->fuser->schedule->boundaries, trial->arena, reader->roots, gemms, trial->fusion->domain)};
    // As a GEMM it must load the row sums that it took for itself before, and those may come too late.
    if (!change.body.refusal && last_position_among(trial->fuser->schedule, change.body.reads) < reader->position)
      PUSH(trial->arena, trial->others, change);
  }
}

// A root that only the joined steps have read need not be written.
static void mark_unread(const Trial *trial) {
  bool *unread = trial->fuser->schedule->boundaries.unread;
  for (int i = 0; i < trial->fused.roots.count; i++) {
    Node *root = trial->fused.roots.items[i];
    StepList readers = fuser_readers_of(trial->fuser, trial->arena, (NodeList){&root, 1, 1});
    bool is_read = trial->fuser->is_output[root->id] || root == trial->fusion->value || readers.count == MOST_READERS;
    EACH (reader, readers)
      is_read |= !lists(trial->joined, *reader) && nodes_contain(reads_afterwards(trial, *reader), root);
    trial->was_unread[i] = unread[root->id];
    unread[root->id] = !is_read;
  }
}

static bool needs_joined_step(const Trial *trial, NodeList reads) {
  if (nodes_contain(reads, trial->fusion->value)) // The GEMM is not its producer yet.
    return true;
  EACH (read, reads) {
    const Step *source = trial->fuser->schedule->producer[(*read)->id];
    if (source && source->position >= trial->first &&
        (lists(trial->joined, source) || trial->follows[source->position - trial->first]))
      return true;
  }
  return false;
}

// The fused step goes after all that it reads, and before the steps between that need it.
static const char *find_place(Trial *trial) {
  const Schedule *schedule = trial->fuser->schedule;
  trial->first = trial->last = trial->fusion->gemm->position;
  EACH (step, trial->joined) {
    trial->first = MIN(trial->first, (*step)->position);
    trial->last = MAX(trial->last, (*step)->position);
  }
  trial->last = MAX(trial->last, last_position_among(schedule, trial->fused.body.reads));
  if (trial->last - trial->first > FAR_APART)
    return "they are too far apart";
  trial->follows = NEW_ARRAY(trial->arena, bool, trial->last - trial->first + 1);
  for (int position = trial->first; position <= trial->last; position++) {
    const Step *step = schedule->steps.items[position];
    trial->follows[position - trial->first] =
        step && !lists(trial->joined, step) && needs_joined_step(trial, reads_afterwards(trial, step));
  }
  return needs_joined_step(trial, trial->fused.body.reads) ? "it waits for something that needs the GEMM's whole result"
                                                           : NULL;
}

// Works the fusion out, and leaves the boundaries as it needs them. Gives the reason if it is not possible.
static const char *try_fusion(Trial *trial) {
  const GemmFusion *fusion = trial->fusion;
  Schedule *schedule = trial->fuser->schedule;
  Step *candidates[] = {fusion->gemm, fusion->partner, fusion->value ? NULL : fusion->consumer};
  NodeList gemms = {0}, *roots = &trial->fused.roots;
  for (int i = 0; i < COUNT_OF(candidates); i++) {
    if (!candidates[i])
      continue;
    PUSH(trial->arena, trial->joined, candidates[i]);
    EACH (root, candidates[i]->roots)
      PUSH(trial->arena, *roots, *root);
    EACH (product, candidates[i]->body.products)
      PUSH(trial->arena, gemms, (*product)->node);
  }
  StepList readers = fuser_readers_of(trial->fuser, trial->arena, *roots);
  const char *obstacle = NULL;
  if (fusion->value) {
    if (!nodes_contain(*roots, fusion->value))
      PUSH(trial->arena, *roots, fusion->value);
    schedule->boundaries.materialised[fusion->value->id] = true;
    obstacle = hand_over_value(trial, readers);
  } else {
    detach_guarded(trial, readers, gemms);
  }
  trial->was_unread = NEW_ARRAY(trial->arena, bool, roots->count);
  mark_unread(trial);
  const Body *body = &trial->fused.body;
  trial->fused.body = body_build(&schedule->boundaries, trial->arena, *roots, gemms, fusion->domain);
  obstacle = obstacle ? obstacle : limits_obstacle(body, schedule->fusions);
  if (!obstacle &&
      (!body->products.count || body_count_indexed(body) > body_count_indexed(&fusion->gemm->body) +
                                                               body_count_indexed(&fusion->consumer->body)))
    obstacle = "their shapes differ";
  EACH (read, body->reads)
    if (!obstacle && schedule->boundaries.unread[(*read)->id])
      obstacle = "it needs a value that another kernel keeps to itself";
  return obstacle ? obstacle : find_place(trial);
}

static double saving_of(const Trial *trial) {
  double saving = -body_microseconds(&trial->fused.body);
  EACH (step, trial->joined)
    saving += body_microseconds(&(*step)->body);
  EACH (change, trial->others)
    saving += body_microseconds(&change->step->body) - body_microseconds(&change->body);
  return saving;
}

const char *gemm_fusion_evaluate(const Fuser *fuser, GemmFusion *fusion) {
  Boundaries *boundaries = &fuser->schedule->boundaries;
  bool was_materialised = fusion->value && boundaries->materialised[fusion->value->id];
  Arena scratch = arena_scratch(fuser->arena);
  Trial trial = {fuser, fusion, .arena = &scratch};
  const char *obstacle = try_fusion(&trial);
  fusion->saving = obstacle ? 0 : saving_of(&trial);
  for (int i = 0; i < trial.fused.roots.count; i++)
    boundaries->unread[trial.fused.roots.items[i]->id] = trial.was_unread[i];
  if (fusion->value)
    boundaries->materialised[fusion->value->id] = was_materialised;
  arena_release(&scratch);
  return obstacle;
}

static void move_into_place(const Trial *trial) {
  Step **steps = trial->fuser->schedule->steps.items;
  StepList before = {0}, after = {0};
  for (int position = trial->first; position <= trial->last; position++)
    if (steps[position] && !lists(trial->joined, steps[position]))
      PUSH(trial->arena, *(trial->follows[position - trial->first] ? &after : &before), steps[position]);
  PUSH(trial->arena, before, trial->fusion->gemm);
  EACH (step, after)
    PUSH(trial->arena, before, *step);
  for (int position = trial->first; position <= trial->last; position++)
    if ((steps[position] = position - trial->first < before.count ? before.items[position - trial->first] : NULL))
      steps[position]->position = position;
}

static void apply(const Fuser *fuser, const Change *change) {
  change->step->roots = change->roots;
  step_set_body(change->step, change->body);
  EACH (root, change->roots)
    fuser->schedule->producer[(*root)->id] = change->step;
  note_reads(fuser, change->step);
}

void gemm_fusion_commit(Fuser *fuser, const GemmFusion *fusion) {
  Trial trial = {fuser, fusion, fuser->schedule->graph->arena, .fused.step = fusion->gemm};
  try_fusion(&trial);
  move_into_place(&trial);
  EACH (step, trial.joined)
    (*step)->merged_into = *step == fusion->gemm ? NULL : fusion->gemm;
  EACH (change, trial.others)
    apply(fuser, change);
  apply(fuser, &trial.fused);
}
