#include "codegen/plan/gemm_launch.h"

#include "runtime/cuda/blas.h"

static int buffer_of(Planner *planner, const Node *node) {
  return node ? planner_buffer(planner, schedule_holder(planner->schedule, node), BUFFER_VALUE) : NO_BUFFER;
}

static MatrixPlan matrix_of(Planner *planner, const Node *node, bool transposed) {
  if (!node)
    return (MatrixPlan){.buffer = NO_BUFFER};
  bool padded = planner->schedule->boundaries.storage.pad_columns[schedule_holder(planner->schedule, node)->id];
  return (MatrixPlan){buffer_of(planner, node), (fp8c_type)node->dtype,
                      size_padded(shape_columns(&node->shape), padded), transposed};
}

// Nothing reads the columns that these rows give, but they should not be made from uninitialised memory.
void planner_clear_padding_rows(Planner *planner, const Node *node) {
  int holder = schedule_holder(planner->schedule, node)->id;
  if (planner->has_clean_padding[holder])
    return;
  planner->has_clean_padding[holder] = true;
  planner_need_clear_kernel(planner);
  PlannedLaunch fill = {.kind = LAUNCH_CLEAR_PADDING, .description = "the padding rows"};
  fill.name = planner->names[holder];
  PUSH(planner->arena, fill.buffers, buffer_of(planner, node));
  planner_add_launch(planner, fill);
}

static int add_scratch(const Planner *planner) {
  Plan *plan = planner->plan;
  int launch = plan->launches.count;
  Buffer layout = {SPACE_GEMM,
                   NO_TENSOR,
                   launch,
                   launch,
                   1,
                   size_of_dim(dim_fixed(1)),
                   size_of_dim(dim_fixed(BLAS_WORKSPACE_BYTES))};
  PUSH(planner->arena, plan->buffers, (PlannedBuffer){.layout = layout, .name = "cuBLASLt's workspace"});
  return plan->buffers.count - 1;
}

static const char *describe(const Planner *planner, const Gemm *gemm) {

  const Graph *graph = planner->plan->graph;
  const Node *result = gemm->result;
  Shape sizes = {3, {gemm->rows, gemm->columns, gemm->inner}};
  Text text = text_new(planner->arena);
  text_print(&text, "%s x %s -> %s, mnk %s", dtypes[result->operands[GEMM_A]->dtype].name,
             dtypes[result->operands[GEMM_B]->dtype].name, dtypes[result->dtype].name,
             shape_text(planner->arena, &sizes, &graph->open));
  if (result->op == OP_SCALED_MATMUL)
    text_print(&text, ", %s scales, %s accumulation%s", scale_formats[gemm->scales].name,
               result->attributes.fast_accum ? "fast" : "slow",
               gemm->pad_result || gemm->pad_result_rows || gemm->operands[GEMM_A].pad_columns ? ", padded" : "");
  text_print(&text, "%s%s", node_bias(result) ? ", bias" : "", node_addend(result) ? ", addend" : "");
  return text.data;
}

void planner_add_gemm(Planner *planner, const Gemm *gemm) {
  const GemmOperand *operands = gemm->operands;
  if (planner->plan->gemm_kernel < 0)
    planner->plan->gemm_kernel = planner_add_kernel(
        planner, "fp8c_plain_gemm", SUPPORT_THREADS, "Runs only if cuBLASLt refuses a GEMM, or it sums over nothing.",
        "KERNEL(SUPPORT_THREADS) fp8c_plain_gemm(GemmCall call) { plain_gemm(call); }\n");
  PlannedLaunch launch = {
      .kind = LAUNCH_GEMM, .name = planner->names[gemm->result->id], .description = describe(planner, gemm)};
  for (GemmRole role = 0; role < GEMM_OPERAND_COUNT; role++) {
    if (operands[role].pad_rows)
      planner_clear_padding_rows(planner, operands[role].node);
    if (operands[role].node)
      traffic_add(planner->arena, &launch.reads, node_bytes(operands[role].node));
  }
  traffic_add(planner->arena, &launch.writes, node_bytes(gemm->result));
  launch.gemm = (GemmPlan){.rows = size_padded(gemm->rows, gemm->pad_result_rows),
                           .columns = size_padded(gemm->columns, gemm->pad_result),
                           .inner = size_padded(gemm->inner, operands[GEMM_A].pad_columns),
                           .scratch = add_scratch(planner),
                           .scales = (int)gemm->scales,
                           .fast_accum = gemm->result->attributes.fast_accum};
  launch.gemm.a = matrix_of(planner, operands[GEMM_A].node, operands[GEMM_A].transposed);
  launch.gemm.b = matrix_of(planner, operands[GEMM_B].node, operands[GEMM_B].transposed);
  launch.gemm.scale_a = buffer_of(planner, operands[GEMM_SCALE_A].node);
  launch.gemm.scale_b = buffer_of(planner, operands[GEMM_SCALE_B].node);
  launch.gemm.bias = matrix_of(planner, operands[GEMM_BIAS].node, false);
  launch.gemm.addend = matrix_of(planner, operands[GEMM_ADDEND].node, false);
  launch.gemm.result = matrix_of(planner, gemm->result, false);
  planner_add_launch(planner, launch);
}
