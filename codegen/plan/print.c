#include "codegen/plan/print.h"

#include <inttypes.h>

#include "runtime/call/layout.h"

const char *launch_kind_name(LaunchKind kind) {
  return kind == LAUNCH_KERNEL ? "kernel" : kind == LAUNCH_GEMM ? "gemm" : "fill";
}

static const char *size_text(const Graph *graph, Size size) {
  Arena *arena = graph->arena;
  if (!size.extent.powers)
    return arena_format(arena, "%" PRId64, size_evaluate(size, NULL));
  Text text = text_new(arena);
  for (const char *c = dim_text(arena, (Dim){size.extent.factor, .powers = size.extent.powers}, &graph->open); *c; c++)
    text_append(&text, c, *c != ' ');
  const char *result =
      size.divisor > 1 ? arena_format(arena, "ceil(%s/%" PRId64 ")", text.data, size.divisor) : text.data;
  if (size.plus)
    result = arena_format(arena, "(%s+%" PRId64 ")", result, size.plus);
  if (size.multiple > 1)
    result = arena_format(arena, "%" PRId64 "*%s", size.multiple, result);
  return size.most ? arena_format(arena, "min(%s,%" PRId64 ")", result, size.most) : result;
}

const char *traffic_text(const Graph *graph, Traffic traffic) {
  Text text = text_new(graph->arena);
  int64_t fixed = 0;
  EACH (term, traffic) {
    if (!term->a.extent.powers && !term->b.extent.powers) {
      fixed += product_evaluate(*term, NULL);
      continue;
    }
    text_join(&text, "+", size_text(graph, term->a));
    if (!text_equal(size_text(graph, term->b), "1"))
      text_print(&text, "*%s", size_text(graph, term->b));
  }
  if (fixed || !text.length)
    text_join(&text, "+", arena_format(graph->arena, "%" PRId64, fixed));
  return text.data;
}

void plan_print(Text *out, const Plan *plan) {
  EACH (launch, plan->launches)
    text_print(out, "%-6s %s%s: %s read=%s write=%s\n", launch_kind_name(launch->kind),
               launch->entry == FP8C_PREPARE   ? "prepare  "
               : !plan->graph->trains          ? ""
               : launch->entry == FP8C_FORWARD ? "forward  "
                                               : "backward ",
               launch->name, launch->description, traffic_text(plan->graph, launch->reads),
               traffic_text(plan->graph, launch->writes));
}
