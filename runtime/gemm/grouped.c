#include "runtime/gemm/grouped.h"

#include "ir/tables/dtype.h"
#include "runtime/gemm/form.h"
#include "runtime/gemm/library.h"

// The elements that each expert has of a stack. 0 if the buffer is none.
static int64_t part_of(const Run *run, bool is_stack, int buffer, int experts) {
  const Buffer *stack = is_stack ? &run->program->buffers[buffer] : NULL;
  return stack ? buffer_bytes(stack, run->call->dimensions) / stack->element_bytes / experts : 0;
}

static fp8c_status map_operands(const Run *run, int products, int tile_width, TiledCall *call) {
  const Backend *backend = run->program->backend;
  void *state = run->model->state;
  Groups *groups = &call->groups;
  RETURN_IF_FAILED(backend->map_matrix(state, &groups->a.matrix, call->rows, groups->inner, TILE_HEIGHT, &call->a));
  RETURN_IF_FAILED(
      backend->map_matrix(state, &groups->a.matrix, call->rows, groups->inner, FEW_ROWS, &groups->few_rows));
  for (int i = 0; i < products; i++)
    RETURN_IF_FAILED(backend->map_matrix(state, &groups->b[i].matrix,
                                         (groups->experts - 1) * groups->b[i].rows_apart + call->columns, groups->inner,
                                         tile_width / 2, &call->b[i]));
  return FP8C_OK;
}

static void add_product(const Run *run, const GemmPlan *plan, int product, TiledCall *call) {
  GemmCall gemm = gemm_call_from(run, plan);
  Groups *groups = &call->groups;
  int64_t weight = part_of(run, plan->stacks_b, plan->b.buffer, groups->experts);
  groups->a =
      (GroupedOperand){gemm.a, .scales_apart = part_of(run, plan->stacks_scale_a, plan->scale_a, groups->experts)};
  groups->b[product] = (GroupedOperand){gemm.b, weight ? weight / gemm.b.pitch : 0,
                                        part_of(run, plan->stacks_scale_b, plan->scale_b, groups->experts)};
  call->scale_a = gemm.scale_a;
  call->scale_b[product] = gemm.scale_b;
}

fp8c_status gemm_run_grouped(const Run *run, const Launch *launch) {
  const TiledPlan *plan = launch->tiled;
  const GroupPlan *grouped = &plan->groups;
  GemmCall gemm = gemm_call_from(run, launch->gemm);
  int64_t slots = run_size(run, grouped->slots), depth = gemm.inner * dtypes[gemm.a.type].bytes;
  GemmForm form = gemm_form_choose_grouped(&gemm, plan, slots);
  TiledCall call = gemm_form_call(&form);
  call.groups =
      (Groups){.order = run_address(run, grouped->order), slots, gemm.inner, grouped->experts, grouped->visits_all};
  for (int i = 0; i < plan->product_count; i++) {
    add_product(run, i ? &plan->second : launch->gemm, i, &call);
    if (!gemm_form_can_count(gemm.rows, gemm.columns + (grouped->experts - 1) * call.groups.b[i].rows_apart, depth))
      return runtime_fail(FP8C_BAD_ARGUMENT, "these dimensions are too large for the experts' GEMM %s", launch->name);
  }
  call.rows = (int)gemm.rows;
  call.columns = (int)gemm.columns;
  call.steps = gemm.rows && gemm.columns ? (int)((depth + TILE_DEPTH - 1) / TILE_DEPTH) : 0;
  call.a_bytes = TILE_HEIGHT * TILE_DEPTH;
  GemmHardware hardware = run->program->backend->gemm_hardware(run->model->state);
  bool runs_main_loop = hardware.runs_main_loop && grouped->has_main_loop;
  if (runs_main_loop && call.steps) // The copy engine takes no empty matrix.
    RETURN_IF_FAILED(map_operands(run, plan->product_count, form.tile_width, &call));
  Grid grid = {gemm_form_grouped_blocks(&form, hardware.multiprocessors), runs_main_loop ? (unsigned)form.cluster : 0};
  return run_planned_kernel(run, launch, gemm_form_kernel(&form, launch), grid, &call);
}

double gemm_grouped_flops(const Run *run, const Launch *launch) {
  const GemmPlan *gemm = launch->gemm;
  const GroupPlan *grouped = &launch->tiled->groups;
  Size fixed = grouped->grouping == GROUPED_ROWS ? gemm->inner : gemm->rows;
  return 2 * (double)run_size(run, grouped->slots) * (double)run_size(run, fixed) *
         (double)run_size(run, gemm->columns) * launch->tiled->product_count;
}
