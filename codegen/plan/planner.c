#include "codegen/plan/planner.h"

#include <assert.h>
#include <string.h>

#include "runtime/gemm_call.h"

static void lay_out_block_scales(const Node *scales, Buffer *buffer) {
  const ScaleLayout *layout = gemm_scale_layout(scales);
  Size by_rows = size_of_dim(shape_rows(&scales->shape)), by_depth = size_of_dim(shape_columns(&scales->shape));
  by_rows.divisor = layout->rows;
  by_depth.divisor = layout->depth;
  buffer->rows = layout->order == BY_ROWS ? by_rows : by_depth;
  buffer->pitch = layout->order == BY_ROWS ? by_depth : by_rows;
  buffer->pitch.divisor *= layout->padding;
  buffer->pitch.multiple = layout->padding;
}

int planner_buffer(Planner *planner, const Node *node, BufferKind kind) {
  Plan *plan = planner->plan;
  const Storage *storage = &planner->schedule->boundaries.storage;
  int *known = &planner->buffers[node->id][kind];
  if (!*known) {
    bool value = kind == BUFFER_VALUE;
    Buffer layout = {.space = kind == BUFFER_RUNNING ? SPACE_ACCUMULATOR : SPACE_WORKSPACE,
                     .tensor = NO_TENSOR,
                     .first_launch = NO_LAUNCH,
                     .element_bytes = dtypes[value ? node->dtype : DTYPE_F32].bytes,
                     .rows = size_padded(shape_rows(&node->shape), value && storage->pad_rows[node->id]),
                     .pitch = size_padded(shape_columns(&node->shape), value && storage->pad_columns[node->id])};
    if (node->op == OP_BLOCK_SCALES)
      lay_out_block_scales(node, &layout);
    if (node_is_order(node)) // See OrderTable, in device/experts.cuh.
      layout.pitch =
          (Size){size_of_dim(dim_multiply(node_routing(node)->slots, dim_fixed(2))).extent, .plus = node->experts + 1};
    else if (node->experts && !node_elements(node).routing)
      layout.rows = size_times(layout.rows, node->experts);
    PUSH(planner->arena, plan->buffers, (PlannedBuffer){.layout = layout, .name = planner->names[node->id]});
    *known = plan->buffers.count;
  }
  Buffer *buffer = &plan->buffers.items[*known - 1].layout;
  buffer->last_launch = plan->launches.count;
  if (buffer->first_launch == NO_LAUNCH)
    buffer->first_launch = buffer->last_launch;
  return *known - 1;
}

void planner_share_buffer(Planner *planner, const Node *node, BufferKind kind, BufferKind with) {
  planner->buffers[node->id][kind] = planner_buffer(planner, node, with) + 1;
}

int planner_add_kernel(Planner *planner, const char *name, int threads, const char *comment, const char *definition) {
  const char *source =
      arena_format(planner->arena, "// %s\n#include \"%s\"\nnamespace fp8c {\n\n%s\n} // namespace fp8c\n", comment,
                   strstr(definition, " TiledCall ") ? "gemm.cuh" : "fp8c.cuh", definition);

  Position where = planner->step ? planner->step->roots.items[0]->where : (Position){0};
  PUSH(planner->arena, planner->plan->kernels, (PlannedKernel){name, source, threads, .where = where});
  return planner->plan->kernels.count - 1;
}

const char *planner_claim_kernel_name(Planner *planner, const char *name) {
  Arena *arena = planner->arena;
  return table_claim_name(&planner->kernel_names, arena,
                          arena_format(arena, "%s_kernel", identifier_from(arena, name)));
}

void planner_bind_buffers(Planner *planner, const KernelText *kernel, PlannedLaunch *launch) {
  EACH (parameter, kernel->parameters)
    PUSH(planner->arena, launch->buffers, planner_buffer(planner, parameter->node, parameter->kind));
}

void planner_bind_dimensions(const Planner *planner, PlannedLaunch *launch) {
  for (int i = 0; i < planner->plan->graph->open.count; i++)
    PUSH(planner->arena, launch->sizes, size_of_dim(dim_open(i)));
}

void planner_add_launch(Planner *planner, PlannedLaunch launch) {
  assert(launch.buffers.count + launch.sizes.count <= MAX_KERNEL_ARGUMENTS);
  launch.entry = planner->entry;
  launch.step = planner->step;
  PUSH(planner->arena, planner->plan->launches, launch);
}

void planner_need_clear_kernel(Planner *planner) {
  if (planner->plan->clear_kernel < 0)
    planner->plan->clear_kernel =
        planner_add_kernel(planner, "fp8c_clear", SUPPORT_THREADS, "Zeroes accumulators and padding.",
                           "KERNEL(SUPPORT_THREADS) fp8c_clear(unsigned char *bytes, Index first, Index end) {\n"
                           "  clear(bytes, first, end);\n}\n");
}
