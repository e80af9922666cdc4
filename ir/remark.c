#include "ir/remark.h"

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

const char *remark_bytes_text(const Graph *graph, const Remark *remark) {
  return remark->bytes.factor
             ? arena_format(graph->arena, "%s %s bytes", remark->kind == REMARK_APPLIED ? "saves" : "costs",
                            dim_text(graph->arena, remark->bytes, &graph->open))
             : "";
}

void remarks_print(Text *out, const Graph *graph) {
  EACH (each, graph->remarks->all) {
    Position where = each->where;
    if (where.source)
      text_print(out, "%s:%d:%d", where.source->path, where.line, position_column(where));
    text_print(out, "%s: %s: %s: %s", where.source ? "" : "fp8c", remark_kind_name(each->kind), each->pass, each->text);
    text_print(out, each->bytes.factor ? " [%s]\n" : "%s\n", remark_bytes_text(graph, each));
  }
}
