// Which elements of a value a kernel's domain covers.
#pragma once

#include "passes/kernel/axis_map.h"

// Position (r, c) is the value's flat index rows(r) * width + columns(offset + c), without the r or the c if the span
// lacks it. So a reshape changes nothing, and a slice of whole rows' last axis only the offset.
typedef struct {
  Span span;
  Dim width;
  int64_t offset;
  bool gathered;                 // The domain has an expert's rows, and r is first replaced by its slot.
  const AxisMap *rows, *columns; // NULL where the domain's are the value's own.
} Access;

extern const Access scalar_access, row_access;

bool access_equal(Access a, Access b);
bool access_maps_rows(Access access);
bool access_is_mapped(Access access);
bool access_has(Access access, MapKind kind);
// If each element of the value stands for so many neighbouring columns, and nothing else is mapped; otherwise 0.
int access_group(Access access);
// The access to a value that has one element for each `group` columns of this access.
Access access_per_group(Arena *arena, Access access, int group);

// Each of these turns the access to an op's result into that to an operand. They fail, and then leave `access` in any
// state, if the op's axis lies across the border between the rows and the columns, and the op cuts through a row.
bool access_before_broadcast(Arena *arena, Access *access, const Shape *whole, const Shape *operand);
bool access_before_slice(Arena *arena, Access *access, const Node *slice);
bool access_before_concat(Arena *arena, Access *access, const Node *concat, int operand);
// To the elements with this index along the folded axes, which are neighbours.
bool access_before_fold(Arena *arena, Access *access, const Node *fold, int index);
