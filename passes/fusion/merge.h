// The second stage of scheduling: kernels that touch the same bytes become one.
#pragma once

#include "passes/fusion/schedule.h"

void merge_kernels(Schedule *schedule);

typedef struct {
  const char *reason;
  const Node *awaited; // Instead of a reason: a result of the first kernel that the second must wait for.
} Obstacle;

// What keeps two kernels of one phase apart, by the tests that merging makes.
Obstacle merge_obstacle(Schedule *schedule, Step *first, Step *second);
