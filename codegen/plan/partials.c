#include "codegen/plan/partials.h"

#include <string.h>

#include "codegen/emit/experts.h"

// For each result.
static Product partial_count(const Body *body, const Geometry *geometry, const Write *write) {
  Size one = size_of_dim(dim_fixed(1));
  if (write->access.span != SPAN_COLUMN)
    return write->access.span == SPAN_ROW ? (Product){one, geometry->column_blocks}
                                          : (Product){geometry->row_blocks, geometry_blocks_across(body, geometry)};
  Dim side_by_side;
  bool spans_batches = dim_divide(write->access.width, node_elements(write->node), &side_by_side);
  return (Product){geometry->row_blocks, spans_batches ? geometry_times_batches(body, side_by_side.factor) : one};
}

// How many results a block of the second kernel takes: a cache line of them, unless that would leave too few blocks, or
// most threads with no part to add.
static int results_per_block(const Body *body, const Geometry *geometry, const Write *write) {
  enum { CACHE_LINE = 32, FEWEST_BLOCKS = 32, PARTS_FOR_A_THREAD = 4 };
  if (write->access.span != SPAN_COLUMN)
    return write->access.span == SPAN_ROW ? PARTIALS_THREADS : 1;
  Product count = partial_count(body, geometry, write);
  double parts = size_estimate(count.a) * size_estimate(count.b);
  int results = PARTIALS_THREADS;
  while (results > CACHE_LINE && parts * results > PARTS_FOR_A_THREAD * PARTIALS_THREADS)
    results /= 2;
  while (results > 2 && dim_estimate(node_elements(write->node)) < results * FEWEST_BLOCKS)
    results /= 2;
  return results;
}

static bool is_one(Size size) { return size.most == 1 || (!size.extent.powers && size_estimate(size) == 1); }

bool partials_are_the_result(const KernelSpec *spec, const Write *write) {
  const Node *node = write->node;
  Product parts = partial_count(spec->body, &spec->geometry, write);
  return write->access.span == SPAN_COLUMN && node->dtype == DTYPE_F32 && !node->experts && !spec->in_place &&
         !spec->pad_columns[node->id] && is_one(parts.a) && is_one(parts.b);
}

// Parts times results.
static Product partial_elements(const Body *body, const Geometry *geometry, const Write *write) {
  if (write->node->experts)
    return cover_partials(&geometry->cover, write);
  Product parts = partial_count(body, geometry, write);
  Dim width = write->access.width;
  if (write->access.span == SPAN_COLUMN)
    parts.b = body->batches.factor ? geometry_times_batches(body, width.factor) : size_of_dim(width);
  else if (write->access.span == SPAN_ROW)
    parts.a = size_of_dim(node_elements(write->node));
  return parts;
}

Product partial_bytes(const Body *body, const Geometry *geometry, const Write *write) {
  Product bytes = partial_elements(body, geometry, write);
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

static void fold_for_all(Planner *planner, const KernelSpec *first, const Write *write, int across,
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
  Product parts = partial_count(first->body, &first->geometry, write);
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
  int across = results_per_block(first->body, &first->geometry, write);
  PlannedLaunch launch = {.kind = LAUNCH_KERNEL,
                          .name = planner->names[node->id],
                          .description = "folds the partials",
                          .blocks.b = size_of_dim(dim_fixed(1))};
  if (node->experts)
    fold_for_each_expert(planner, first, write, across, &launch);
  else
    fold_for_all(planner, first, write, across, &launch);
  int partials = planner_buffer(planner, node, BUFFER_PARTIALS);
  Product elements = partial_elements(first->body, &first->geometry, write);
  planner->plan->buffers.items[partials].layout.rows = elements.a;
  planner->plan->buffers.items[partials].layout.pitch = elements.b;
  PUSH(planner->arena, launch.reads, partial_bytes(first->body, &first->geometry, write));
  traffic_add(planner->arena, &launch.writes, node_bytes(node));
  planner_add_launch(planner, launch);
}
