#include "codegen/plan/gemm_launch.h"

#include "codegen/plan/kernel_launch.h"
#include "runtime/cuda/blas.h"
#include "runtime/tiled_call.h"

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

// It lives only for the next launch that is added.
static int add_temporary(const Planner *planner, Buffer layout, const char *name) {
  Plan *plan = planner->plan;
  layout.tensor = NO_TENSOR;
  layout.first_launch = layout.last_launch = plan->launches.count;
  PUSH(planner->arena, plan->buffers, (PlannedBuffer){.layout = layout, .name = name});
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
               gemm->pad_result || gemm->pad_result_rows || (gemm->operands[GEMM_A].pad_columns && !gemm->inner.routing)
                   ? ", padded"
                   : "");
  text_print(&text, "%s%s", node_bias(result) ? ", bias" : "", node_addend(result) ? ", addend" : "");
  return text.data;
}

// The launches that must come first. A generated GEMM needs them too, since the runtime may hand it to cuBLASLt.
static void prepare_operands(Planner *planner, const Gemm *gemm) {
  if (planner->plan->gemm_kernel < 0)
    planner->plan->gemm_kernel = planner_add_kernel(
        planner, "fp8c_plain_gemm", SUPPORT_THREADS, "Runs only if cuBLASLt refuses a GEMM, or it sums over nothing.",
        "KERNEL(SUPPORT_THREADS) fp8c_plain_gemm(GemmCall call) { plain_gemm(call); }\n");
  for (const GemmOperand *operand = gemm->operands; operand < gemm->operands + GEMM_OPERAND_COUNT; operand++)
    if (operand->pad_rows)
      planner_clear_padding_rows(planner, operand->node);
}

static void add_reads(const Planner *planner, const Gemm *gemm, GemmRole role, Traffic *reads) {
  if (gemm->operands[role].node)
    traffic_add(planner->arena, reads, node_bytes(gemm->operands[role].node));
}

static bool is_stacked(const Node *node) { return node && node->experts && !node_elements(node).routing; }

// With an epilogue, the result is not the library's to store, and so has no buffer here.
static GemmPlan plan_product(Planner *planner, const Gemm *gemm, int scratch, bool has_epilogue) {
  const GemmOperand *operands = gemm->operands;
  GemmPlan plan = {.rows = size_padded(gemm->rows, gemm->pad_result_rows),
                   .columns = size_padded(gemm->columns, gemm->pad_result),
                   .inner = size_padded(gemm->inner, operands[GEMM_A].pad_columns),
                   .scratch = scratch,
                   .scales = (int)gemm->scales,
                   .fast_accum = gemm->result->attributes.fast_accum,
                   .stacks_b = is_stacked(operands[GEMM_B].node),
                   .stacks_scale_a = is_stacked(operands[GEMM_SCALE_A].node),
                   .stacks_scale_b = is_stacked(operands[GEMM_SCALE_B].node)};
  plan.a = matrix_of(planner, operands[GEMM_A].node, operands[GEMM_A].transposed);
  plan.b = matrix_of(planner, operands[GEMM_B].node, operands[GEMM_B].transposed);
  plan.scale_a = buffer_of(planner, operands[GEMM_SCALE_A].node);
  plan.scale_b = buffer_of(planner, operands[GEMM_SCALE_B].node);
  plan.bias = matrix_of(planner, operands[GEMM_BIAS].node, false);
  plan.addend = matrix_of(planner, operands[GEMM_ADDEND].node, false);
  plan.result = has_epilogue ? (MatrixPlan){NO_BUFFER, .type = (fp8c_type)gemm->result->dtype}
                             : matrix_of(planner, gemm->result, false);
  return plan;
}

static int add_scratch(const Planner *planner) {
  Buffer layout = {SPACE_GEMM, .element_bytes = 1, .rows = size_of_dim(dim_fixed(1)),
                   .pitch = size_of_dim(dim_fixed(BLAS_WORKSPACE_BYTES))};
  return add_temporary(planner, layout, "the GEMM's workspace");
}

static void add_library_gemm(Planner *planner, const Gemm *gemm) {
  prepare_operands(planner, gemm);
  PlannedLaunch launch = {
      .kind = LAUNCH_GEMM, .name = planner->names[gemm->result->id], .description = describe(planner, gemm)};
  for (GemmRole role = 0; role < GEMM_OPERAND_COUNT; role++)
    add_reads(planner, gemm, role, &launch.reads);
  traffic_add(planner->arena, &launch.writes, node_bytes(gemm->result));
  launch.gemm = plan_product(planner, gemm, add_scratch(planner), false);
  planner_add_launch(planner, launch);
}

// Where cuBLASLt leaves the products for the epilogue: all of their rows if those are few, else as many as stay in L2.
static int add_panels(const Planner *planner, const Body *body, const Gemm *gemm) {
  enum { PANEL_BYTES = 16 << 20 };
  Buffer layout = {SPACE_WORKSPACE, .element_bytes = body->products.count * dtypes[gemm->result->dtype].bytes,
                   .rows = size_padded(gemm->rows, true), .pitch = size_padded(body->domain.columns, true)};
  int64_t tiles = (int64_t)(PANEL_BYTES / (MAX(size_estimate(layout.pitch), 1) * layout.element_bytes)) / TILE_HEIGHT;
  layout.rows.most = MAX(tiles, 1) * TILE_HEIGHT;
  return add_temporary(planner, layout, "the GEMM's panels");
}

static GroupPlan plan_groups(Planner *planner, const Body *body, const Gemm *gemm) {
  return (GroupPlan){gemm->rows.routing ? GROUPED_ROWS : GROUPED_INNER,
                     buffer_of(planner, body->route),
                     body->experts,
                     size_of_dim(node_routing(body->route)->slots),
                     geometry_choose(body).cover.visits_all,
                     tiling_has_main_loop(gemm)};
}

// Experts' GEMMs need nothing of cuBLASLt's, and never split K.
static void add_generated_gemm(Planner *planner, const Step *step) {
  const Body *body = &step->body;
  Gemm gemms[MAX_PRODUCTS] = {0};
  for (int i = 0; i < body->products.count; i++) {
    gemms[i] = gemm_describe(body->products.items[i]->node);
    if (!body->experts)
      prepare_operands(planner, &gemms[i]);
  }
  if (!body->experts)
    planner_need_clear_kernel(planner); // For the counters of a split K.
  bool has_epilogue = !body_is_bare_gemm(body);
  PlannedLaunch launch = {.kind = LAUNCH_GEMM, .tiled = NEW(planner->arena, TiledPlan)};
  *launch.tiled =
      (TiledPlan){.product_count = body->products.count,
                  .tile_width = geometry_choose(body).tiling.width,
                  .narrow_kernel = NO_KERNEL,
                  .whole_columns = size_of_dim(gemms[0].columns),
                  .panels = has_epilogue && !body->experts ? add_panels(planner, body, &step->gemm) : NO_BUFFER,
                  .is_guarded = body->guard};
  if (body->experts)
    launch.tiled->groups = plan_groups(planner, body, gemms);
  int scratch = body->experts ? NO_BUFFER : add_scratch(planner);
  for (int i = 0; i < body->products.count; i++) {
    GemmPlan *product = i ? &launch.tiled->second : &launch.gemm;
    *product = plan_product(planner, &gemms[i], scratch, has_epilogue);
    if (!dim_equal(gemms[i].columns, body->domain.columns)) {
      product->first_column = body->products.items[i]->access.offset;
      product->columns = size_of_dim(body->domain.columns);
    }
    for (GemmRole role = 0; role <= GEMM_SCALE_B && !body->guard; role++)
      if (!i || gemms[i].operands[role].node != gemms[0].operands[role].node)
        add_reads(planner, &gemms[i], role, &launch.reads);
  }
  bool is_pair = body->products.count == 2 && gemms[0].result != gemms[1].result;
  launch.description =
      arena_format(planner->arena, "%s, generated%s%s%s", describe(planner, &step->gemm),
                   body->experts ? arena_format(planner->arena, " for %d experts", body->experts) : "",
                   is_pair ? ", with two weights" : "", has_epilogue && !body->guard ? ", with an epilogue" : "");
  planner_add_kernel_launch(planner, step, launch);
}

void planner_add_gemm(Planner *planner, const Step *step) {
  if (step->body.products.count)
    add_generated_gemm(planner, step);
  else
    add_library_gemm(planner, &step->gemm);
}
