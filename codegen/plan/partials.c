#include "codegen/plan/partials.h"

#include <string.h>

#include "codegen/emit/experts.h"

enum { PARTIALS_ACROSS = 32 };

static Product partial_count(const Geometry *geometry, const Write *write) {
  Size one = size_of_dim(dim_fixed(1));
  return (Product){write->access.span & SPAN_ROW ? one : geometry->row_blocks,
                   write->access.span & SPAN_COLUMN ? one : geometry->column_blocks};
}

// One of the two counts is 1 unless the result is a scalar, so parts times results is still a Product.
static Product partial_elements(const Geometry *geometry, const Write *write) {
  if (write->node->experts)
    return cover_partials(&geometry->cover, write);
  Product parts = partial_count(geometry, write);
  Size results = size_of_dim(node_elements(write->node));
  return (Product){write->access.span == SPAN_ROW ? results : parts.a,
                   write->access.span == SPAN_COLUMN ? results : parts.b};
}

Product partial_bytes(const Geometry *geometry, const Write *write) {
  Product bytes = partial_elements(geometry, write);
  Size *scaled = bytes.a.most ? &bytes.b : &bytes.a;
  *scaled = size_times(*scaled, sizeof(float));
  scaled->divisor = MAX(scaled->divisor, 1);
  return bytes;
}

// `work` is the kernel's text with no name.
static int partials_kernel(Planner *planner, const Node *node, const char *work) {
  Arena *arena = planner->arena;
  int *index = table_find(&planner->kernel_by_work, work);
  if (!index) {
    const char *name = planner_claim_kernel_name(planner, arena_format(arena, "finish_%s", planner->names[node->id]));
    table_put(&planner->kernel_by_work, arena, work, index = NEW(arena, int));
    *index = planner_add_kernel(planner, name, PARTIALS_THREADS, "Folds the blocks' partial results, in a fixed order.",
                                arena_format(arena, "KERNEL(%d) %s%s", PARTIALS_THREADS, name, strchr(work, ')') + 2));
  }
  return *index;
}

static void fold_for_all(Planner *planner, const Geometry *geometry, const Write *write, int across,
                         PlannedLaunch *launch) {
  Arena *arena = planner->arena;
  const Node *node = write->node;
  launch->kernel = partials_kernel(
      planner, node,
      arena_format(arena,
                   "KERNEL() (const f32 *partials, %s *result, Index count, Index down, Index across) {\n"
                   "  fold_partials<%s, %d, %d>(result, partials, count, down * across);\n}\n",
                   emit_type_name(node->dtype), emit_fold_name(node), across, PARTIALS_THREADS));
  launch->blocks.a = blocks_for(node_elements(node), across);
  PUSH(arena, launch->buffers, planner_buffer(planner, node, BUFFER_PARTIALS));
  PUSH(arena, launch->buffers, planner_buffer(planner, node, BUFFER_VALUE));
  Product parts = partial_count(geometry, write);
  Size sizes[] = {size_of_dim(node_elements(node)), parts.a, parts.b};
  for (int i = 0; i < COUNT_OF(sizes); i++)
    PUSH(arena, launch->sizes, sizes[i]);
}

static void fold_for_each_expert(Planner *planner, const KernelSpec *first, const Write *write, int across,
                                 PlannedLaunch *launch) {
  KernelText kernel = emit_finisher(planner->arena, first, write, across, "");
  Cover results = cover_of_results(write->node, across);
  launch->kernel = partials_kernel(planner, write->node, kernel.text);
  launch->blocks.a = cover_strips(&results);
  planner_bind_buffers(planner, &kernel, launch);
  planner_bind_dimensions(planner, launch);
}

void planner_add_partials_launch(Planner *planner, const KernelSpec *first, const Write *write) {
  const Node *node = write->node;
  int across = write->access.span == SPAN_SCALAR ? 1
               : write->access.span == SPAN_ROW  ? PARTIALS_THREADS
                                                 : PARTIALS_ACROSS;
  PlannedLaunch launch = {.kind = LAUNCH_KERNEL,
                          .name = planner->names[node->id],
                          .description = "folds the partials",
                          .blocks.b = size_of_dim(dim_fixed(1))};
  if (node->experts)
    fold_for_each_expert(planner, first, write, across, &launch);
  else
    fold_for_all(planner, &first->geometry, write, across, &launch);
  int partials = planner_buffer(planner, node, BUFFER_PARTIALS);
  Product elements = partial_elements(&first->geometry, write);
  planner->plan->buffers.items[partials].layout.rows = elements.a;
  planner->plan->buffers.items[partials].layout.pitch = elements.b;
  PUSH(planner->arena, launch.reads, partial_bytes(&first->geometry, write));
  traffic_add(planner->arena, &launch.writes, node_bytes(node));
  planner_add_launch(planner, launch);
}
