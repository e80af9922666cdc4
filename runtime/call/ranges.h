// NVTX ranges, which profilers show around the launches of a model built with --profile.
#pragma once

#include "runtime/error.h"

typedef struct {
  int (*push)(const char *name);
  int (*pop)(void);
} Ranges;

fp8c_status ranges_open(Ranges *ranges);
// These do nothing unless the ranges were opened.
void range_start(const Ranges *ranges, const char *name);
void range_end(const Ranges *ranges);
