// How a grid covers the domains of all experts: in strips of blocks, one expert's after another's.
// See Strips, in device/experts.cuh.
#pragma once

#include "codegen/emit/sizes.h"
#include "passes/kernel/body.h"

typedef struct {
  int experts;
  Span axis;         // Along which the strips follow one another: the one that has an expert's rows, or else the rows.
  Dim along, across; // One expert's domain: that axis, and the other.
  int height, width; // Of a block, along those two.
  int unit;          // An expert's rows are covered in whole units.
  bool visits_all;   // Even an expert with no rows has something to store.
  int bands;         // If above 1, the width is walked in so many equal parts, one after another.
} Cover;

// For blocks of this size.
Cover cover_of_body(const Body *body, int rows, int columns);
// For a kernel that makes `each` of the node's elements in a block.
Cover cover_of_results(const Node *node, int each);
// Enough for any routing.
Size cover_strips(const Cover *cover);
// How many partial results of this fold all blocks leave, at most.
Product cover_partials(const Cover *cover, const Write *write);
