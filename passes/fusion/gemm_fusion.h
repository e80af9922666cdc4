// One change to the schedule that moves work into a GEMM's epilogue: whether it is possible, what it saves, and making
// it.
#pragma once

#include "passes/fusion/schedule.h"

typedef struct {
  Schedule *schedule;
  Arena *arena;
  // By node id.
  StepList *readers; // May hold steps that have since merged, or that no longer read it.
  bool *is_output;
} Fuser;

Fuser fuser_new(Schedule *schedule, Arena *arena);
// The steps that read any of these now, each once. It stops at some tens of them.
StepList fuser_readers_of(const Fuser *fuser, Arena *arena, NodeList values);

typedef struct {
  Step *gemm;
  Step *partner;  // A bare GEMM that joins it as a second product, or NULL.
  Step *consumer; // The kernel that joins it; unless there is a `value`.
  Node *value;    // NULL; or all that the epilogue takes over. The kernels that computed it then load it.
  Domain domain;
  double saving; // In microseconds.
} GemmFusion;

// Sets the saving and gives NULL, or says why the fusion is not possible. It leaves the schedule as it was.
const char *gemm_fusion_evaluate(const Fuser *fuser, GemmFusion *fusion);
void gemm_fusion_commit(Fuser *fuser, const GemmFusion *fusion);
