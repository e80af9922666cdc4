#include "runtime/gemm/generated.h"

#include "ir/tables/dtype.h"
#include "runtime/gemm/form.h"
#include "runtime/gemm/library.h"

// A split K's scratch memory starts with its counters.
enum { ARRIVAL_BYTES = 1024 };

typedef struct {
  const Run *run;
  const Launch *launch;
  GemmCall products[MAX_PRODUCTS];
  char *scratch;
  GemmHardware hardware;
} Job;

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static fp8c_status run_whole(const Job *job, const GemmForm *form) {
  enum { ROW_GROUP = 8 }; // Of the swizzle.
  const Run *run = job->run;
  const Backend *backend = run->program->backend;
  const TiledPlan *plan = job->launch->tiled;
  const GemmCall *gemm = job->products;
  int box_rows = (int)smaller(TILE_HEIGHT, (gemm->rows + ROW_GROUP - 1) / ROW_GROUP * ROW_GROUP);
  TiledCall call = gemm_form_call(form);
  call.rows = (int)gemm->rows;
  call.columns = (int)gemm->columns;
  call.steps = (int)((gemm->inner + TILE_DEPTH - 1) / TILE_DEPTH);
  call.a_bytes = box_rows * TILE_DEPTH;
  call.scale_a = gemm->scale_a;
  RETURN_IF_FAILED(backend->map_matrix(run->model->state, &gemm->a, gemm->rows, gemm->inner, box_rows, &call.a));
  for (int i = 0; i < plan->product_count; i++) {
    call.scale_b[i] = gemm[i].scale_b;
    RETURN_IF_FAILED(backend->map_matrix(run->model->state, &gemm[i].b, gemm[i].columns, gemm->inner,
                                         form->tile_width / 2, &call.b[i]));
  }
  if (form->splits > 1) {
    call.arrivals = (unsigned *)job->scratch;
    call.partials = (float *)(job->scratch + ARRIVAL_BYTES);
    RETURN_IF_FAILED(run_clear(run, job->scratch, 0, ARRIVAL_BYTES));
  }
  Grid grid = {gemm_form_blocks(form, job->hardware.multiprocessors), (unsigned)form->cluster};
  return run_planned_kernel(run, job->launch, gemm_form_kernel(form, job->launch), grid, &call);
}

static int64_t panel_rows(const Job *job) {
  int64_t rows = job->run->program->buffers[job->launch->tiled->panels].rows.most;
  return job->hardware.most_panel_rows ? smaller(rows, job->hardware.most_panel_rows) : rows;
}

static fp8c_status run_panel(const Job *job, GemmForm form, int64_t first_row) {
  const Run *run = job->run;
  const TiledPlan *plan = job->launch->tiled;
  const Buffer *buffer = &run->program->buffers[plan->panels];
  int64_t rows = smaller(panel_rows(job), job->products->rows - first_row), pitch = run_size(run, buffer->pitch);
  form = (GemmForm){.tile_width = form.tile_width,
                    .tiles_down = rows ? (int)((rows + TILE_HEIGHT - 1) / TILE_HEIGHT) : 1,
                    form.tiles_across,
                    .cluster = 1,
                    .band = 1,
                    .splits = 1};
  TiledCall call = gemm_form_call(&form);
  call.first_row = first_row;
  call.has_panels = true;
  call.panel_pitch = pitch;
  for (int i = 0; i < plan->product_count && rows && pitch; i++) {
    GemmCall gemm = job->products[i];
    gemm_skip_rows(&gemm.a, &gemm.scale_a, first_row);
    gemm.rows = rows;
    gemm.result.pitch = pitch;
    call.panels[i] = gemm.result.data =
        (char *)run_address(run, plan->panels) + i * rows * pitch * dtypes[gemm.result.type].bytes;
    RETURN_IF_FAILED(gemm_run_on_library(run, gemm, job->scratch));
  }
  Grid grid = {gemm_form_blocks(&form, job->hardware.multiprocessors), job->hardware.runs_main_loop};
  return run_planned_kernel(run, job->launch, gemm_form_kernel(&form, job->launch), grid, &call);
}

// Even with no rows there is one panel: the epilogue may have scalars or sums to store.
static fp8c_status run_in_panels(const Job *job, const GemmForm *form) {
  int64_t first_row = 0;
  do
    RETURN_IF_FAILED(run_panel(job, *form, first_row));
  while ((first_row += panel_rows(job)) < job->products->rows);
  return FP8C_OK;
}

// The copy engine takes no empty matrix.
static bool fits_main_loop(const GemmCall *gemm) {
  return gemm->rows && gemm->columns && gemm->inner && gemm_form_can_count(gemm->rows, gemm->columns, gemm->inner);
}

fp8c_status gemm_run_generated(const Run *run, const Launch *launch, const GemmCall *gemm, int candidate) {
  const TiledPlan *plan = launch->tiled;
  Job job = {run, launch, .products = {*gemm}, .scratch = run_address(run, launch->gemm->scratch),
             .hardware = run->program->backend->gemm_hardware(run->model->state)};
  if (plan->product_count > 1) {
    job.products[1] = gemm_call_from(run, &plan->second);
    job.products[1].candidate = gemm->candidate;
  }
  GemmForm form = gemm_form_choose(gemm, plan, run_size(run, plan->whole_columns));
  bool wants_library = candidate ? candidate != GENERATED_CANDIDATE : form.prefers_library;
  // cuBLASLt would run at every step, not only the first; and it cannot take block scales a panel at a time.
  bool suits_library =
      !plan->is_guarded && (plan->panels == NO_BUFFER || !gemm->scale_depth || gemm->rows <= panel_rows(&job));
  if (job.hardware.runs_main_loop && fits_main_loop(gemm) && !(wants_library && suits_library))
    return run_whole(&job, &form);
  return plan->panels == NO_BUFFER ? gemm_run_on_library(run, *gemm, job.scratch) : run_in_panels(&job, &form);
}
