// What the passes did, what they did not do, and why.
#pragma once

#include "ir/graph/graph.h"

typedef enum { REMARK_APPLIED, REMARK_MISSED, REMARK_NOTE } RemarkKind;

typedef struct {
  RemarkKind kind;
  const char *pass;
  Position where;
  Dim bytes; // The traffic that a call saves, if applied; otherwise what it costs. 0 if unknown.
  const char *text;
  int order;
} Remark;

typedef struct Remarks {
  LIST(Remark) all;
  Table seen;
} Remarks;

// Adds the remark with this text, unless nobody asked for remarks, or it is there already.
void remark(const Graph *graph, Remark about, const char *format, ...) PRINTF_LIKE(3);
// By file and position; those at one position stay in order.
void remarks_sort(Remarks *remarks);
const char *remark_kind_name(RemarkKind kind);
// One line each, as clang prints its own.
void remarks_print(Text *out, const Graph *graph);
