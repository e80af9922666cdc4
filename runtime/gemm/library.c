#include "runtime/gemm/library.h"

#include "ir/tables/dtype.h"
#include "ir/tables/scale_format.h"

enum { MOST_FALLBACK_BLOCKS = 1 << 16 };

static GemmMatrix matrix_of(const Run *run, const MatrixPlan *plan) {
  return (GemmMatrix){run_address(run, plan->buffer), run_size(run, plan->pitch), (int)plan->type, plan->transposed};
}

static int64_t blocks_in(int64_t size, int block) { return block ? (size + block - 1) / block : 1; }

static GemmScales scales_of(const void *data, const ScaleLayout *layout, int64_t rows, int64_t inner) {
  int64_t line = layout->order == BY_ROWS ? blocks_in(inner, layout->depth) : blocks_in(rows, layout->rows);
  int64_t pitch = blocks_in(line, layout->padding) * layout->padding;
  if (!layout->rows)
    return (GemmScales){data, .rows = 1};
  return layout->order == BY_ROWS ? (GemmScales){data, layout->rows, pitch, 1}
                                  : (GemmScales){data, layout->rows, 1, pitch};
}

void gemm_skip_rows(GemmMatrix *matrix, GemmScales *scales, int64_t rows) {
  if (matrix->data)
    matrix->data = (char *)matrix->data + rows * matrix->pitch * dtypes[matrix->type].bytes;
  if (scales->data)
    scales->data += rows / scales->rows * scales->row_stride;
}

GemmCall gemm_call_from(const Run *run, const GemmPlan *plan) {
  const ScaleFormat *format = &scale_formats[plan->scales];
  int64_t rows = run_size(run, plan->rows), columns = run_size(run, plan->columns), inner = run_size(run, plan->inner);
  GemmCall call = {.a = matrix_of(run, &plan->a),
                   .b = matrix_of(run, &plan->b),
                   .result = matrix_of(run, &plan->result),
                   .bias = matrix_of(run, &plan->bias),
                   .addend = matrix_of(run, &plan->addend),
                   .scale_a = scales_of(run_address(run, plan->scale_a), format->a, rows, inner),
                   .scale_b = scales_of(run_address(run, plan->scale_b), format->b, columns, inner),
                   .rows = rows,
                   .columns = columns,
                   .inner = inner,
                   .scales = plan->scales,
                   .scale_depth = format->a->depth,
                   .fast_accum = plan->fast_accum};
  gemm_skip_rows(&call.b, &call.scale_b, plan->first_column);
  return call;
}

fp8c_status gemm_run_on_library(const Run *run, GemmCall gemm, void *scratch) {
  if (!gemm.rows || !gemm.columns)
    return FP8C_OK;
  if (gemm.inner) {
    bool refused = false;
    RETURN_IF_FAILED(run->program->backend->gemm(run->model->state, &gemm, scratch, run->call->stream, &refused));
    if (!refused)
      return FP8C_OK;
    atomic_fetch_add(&run->model->fallback_gemms, 1);
  }
  int64_t blocks = gemm.rows * gemm.columns / SUPPORT_THREADS + 1;
  Grid grid = {.blocks = blocks < MOST_FALLBACK_BLOCKS ? (unsigned)blocks : MOST_FALLBACK_BLOCKS};
  return run_kernel(run, run->program->gemm_kernel, grid, (void *[]){&gemm});
}
