// Which elements of a value a kernel's domain covers.
#pragma once

#include "passes/kernel/domain.h"

// Which row of the value stands at the domain's row r: (r * times + plus) / over. A field at zero has no effect.
typedef struct {
  bool gathered; // The domain has an expert's rows, and r is first replaced by its slot.
  int64_t times, plus;
  Dim over;
} RowMap;

// Position (r, c) is the value's flat index rows(r) * width + offset + c, without the r or the c if the span lacks it.
// So a reshape changes nothing, and a last-axis slice or concat only the offset.
typedef struct {
  Span span;
  Dim width;
  int64_t offset;
  RowMap rows;
} Access;

bool access_equal(Access a, Access b);
// Whether its rows are other than the domain's own.
bool access_maps_rows(Access access);
// The access to `operand` that gives this access to its broadcast to `whole`. False if there is none.
bool access_before_broadcast(Access access, const Shape *whole, const Shape *operand, Access *result);
// Where each row joins `length` rows of a longer value, the access to those with this index.
Access access_before_fold(Access access, int length, int index);
