#include "ir/graph/remark.h"

#include <stdlib.h>
#include <string.h>

void remark(const Graph *graph, Remark about, const char *format, ...) {
  if (!graph->remarks)
    return;
  va_list arguments;
  va_start(arguments, format);
  about.text = arena_vformat(graph->arena, format, arguments);
  va_end(arguments);
  const char *key = arena_format(graph->arena, "%d %s %s", about.where.offset, about.pass, about.text);
  if (table_find(&graph->remarks->seen, key))
    return;
  table_put(&graph->remarks->seen, graph->arena, key, key);
  about.order = graph->remarks->all.count;
  PUSH(graph->arena, graph->remarks->all, about);
}

static int by_position(const void *left, const void *right) {
  const Remark *a = left, *b = right;
  int by_file = strcmp(a->where.source ? a->where.source->path : "", b->where.source ? b->where.source->path : "");
  return by_file                              ? by_file
         : a->where.offset != b->where.offset ? a->where.offset - b->where.offset
                                              : a->order - b->order;
}

void remarks_sort(Remarks *remarks) {
  if (remarks->all.count)
    qsort(remarks->all.items, (size_t)remarks->all.count, sizeof(Remark), by_position);
}

const char *remark_kind_name(RemarkKind kind) {
  return kind == REMARK_APPLIED ? "applied" : kind == REMARK_MISSED ? "missed" : "note";
}

void remarks_print(Text *out, const Graph *graph) {
  EACH (each, graph->remarks->all) {
    text_print(out, "%s: %s: %s: %s", position_text(graph->arena, each->where), remark_kind_name(each->kind),
               each->pass, each->text);
    if (each->bytes.factor)
      text_print(out, " [%s %s bytes]", each->kind == REMARK_APPLIED ? "saves" : "costs",
                 dim_text(graph->arena, each->bytes, &graph->open));
    text_print(out, "\n");
  }
}
