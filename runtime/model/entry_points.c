// The entry points behind a descriptor: they walk the program's launches and hand each to the backend.

#include <stdlib.h>
#include <string.h>

#include "runtime/call/arguments.h"
#include "runtime/call/poison.h"
#include "runtime/call/run.h"
#include "runtime/error.h"
#include "runtime/gemm/gemm.h"

enum { LONGEST_STRUCT = 4096 };

// Each model.so has its own copy of this runtime, perhaps of another release.
static fp8c_status check_ours(const fp8c_descriptor *descriptor, const char *argument) {
  if (descriptor->open == runtime_open)
    return FP8C_OK;
  return runtime_fail(FP8C_BAD_ARGUMENT, "%s belongs to another library, that of graph %s", argument,
                      descriptor->graph_name);
}

fp8c_status runtime_open(const fp8c_descriptor *descriptor, int device, fp8c_model **model) {
  if (!descriptor || !model)
    return runtime_fail(FP8C_BAD_ARGUMENT, "%s is NULL", model ? "descriptor" : "model");
  *model = NULL;
  RETURN_IF_FAILED(check_ours(descriptor, "descriptor"));
  if (!(*model = calloc(1, sizeof **model)))
    return runtime_fail(FP8C_FAILED, "out of host memory");
  address_set_start(&(*model)->prepared);
  const Program *program = (*model)->program = (const Program *)descriptor;
  fp8c_status status = program->backend->open(program, device, &(*model)->state);
  if (!status && program->marks_ranges)
    status = ranges_open(&(*model)->ranges);
  if (status) {
    runtime_close(*model);
    *model = NULL;
  }
  return status;
}

void runtime_close(fp8c_model *model) {
  if (!model)
    return;
  if (model->state)
    model->program->backend->close(model->state);
  address_set_release(&model->prepared);
  free(model);
}

uint64_t runtime_fallback_gemms(const fp8c_model *model) { return model ? atomic_load(&model->fallback_gemms) : 0; }

// A program that was built against an earlier header passes shorter structs. These are the first release's.
#define SHORTEST_SIZES (offsetof(fp8c_sizes, prepared_bytes) + sizeof(size_t))
#define SHORTEST_CALL (offsetof(fp8c_call, readings) + sizeof(void *))

static fp8c_status check_size_field(const char *type, size_t size, size_t known) {
  if (size >= known && size <= LONGEST_STRUCT)
    return FP8C_OK;
  return runtime_fail(FP8C_BAD_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)", type, size, type);
}

// A later header's fields mean nothing while they are zero.
static fp8c_status check_later_fields(const fp8c_call *call) {
  for (size_t at = sizeof *call; at < call->size; at++)
    if (((const char *)call)[at])
      return runtime_fail(FP8C_BAD_ARGUMENT, "this call uses a field that is newer than the model; compile it again");
  return FP8C_OK;
}

fp8c_status runtime_sizes(const fp8c_descriptor *descriptor, const int64_t *dimensions, fp8c_sizes *sizes) {
  if (!descriptor || !sizes)
    return runtime_fail(FP8C_BAD_ARGUMENT, "%s is NULL", sizes ? "descriptor" : "sizes");
  RETURN_IF_FAILED(check_ours(descriptor, "descriptor"));
  RETURN_IF_FAILED(check_size_field("fp8c_sizes", sizes->size, SHORTEST_SIZES));
  memset(&sizes->size + 1, 0, sizes->size - sizeof sizes->size); // A later release's fields too.
  WorkspaceLayout layout;
  fp8c_status status = layout_compute((const Program *)descriptor, dimensions, &layout);
  fp8c_sizes all = {sizes->size,           layout.workspace_bytes,           layout.saved_bytes,
                    layout.prepared_bytes, layout.entry_bytes[FP8C_FORWARD], layout.entry_bytes[FP8C_BACKWARD]};
  memcpy(sizes, &all, sizes->size < sizeof all ? sizes->size : sizeof all);
  layout_release(&layout);
  return status;
}

static fp8c_status clear_padding(const Run *run, int buffer_index) {
  Buffer unpadded = run->program->buffers[buffer_index];
  int64_t end = buffer_bytes(&unpadded, run->call->dimensions);
  unpadded.rows = (Size){.extent = unpadded.rows.extent};
  return run_clear(run, run_address(run, buffer_index), buffer_bytes(&unpadded, run->call->dimensions), end);
}

static double sum_of(const Run *run, const Product *terms) {
  double sum = 0;
  for (; terms->a.extent.factor; terms++)
    sum += (double)product_evaluate(*terms, run->call->dimensions);
  return sum;
}

static bool observer_allows(const Run *run, const Launch *step) {
  if (!run->call->before_launch)
    return true;
  fp8c_launch launch = {.size = sizeof launch,
                        .index = (int)(step - run->program->launches),
                        .kind = step->kind == LAUNCH_KERNEL ? "kernel"
                                : step->gemm                ? "gemm"
                                                            : "fill",
                        .name = step->name,
                        .bytes_read = sum_of(run, step->reads),
                        .bytes_written = sum_of(run, step->writes)};
  char key[GEMM_KEY_BYTES];
  if (step->gemm)
    gemm_describe_launch(run, step, &launch, key);
  return run->call->before_launch(run->call->context, &launch);
}

static Grid grid_of(const Run *run, const Launch *step) {
  int64_t blocks = product_evaluate(step->blocks, run->call->dimensions);
  return (Grid){.blocks = (unsigned)(step->most_blocks && blocks > step->most_blocks ? step->most_blocks : blocks)};
}

static fp8c_status run_launch(const Run *run, const Launch *step) {
  switch (step->kind) {
  case LAUNCH_KERNEL: return run_planned_kernel(run, step, step->kernel, grid_of(run, step), NULL);
  case LAUNCH_GEMM: return gemm_run(run, step);
  case LAUNCH_CLEAR_ACCUMULATORS:
    return run_clear(run, run->call->workspace, 0, (int64_t)run->layout.accumulator_bytes[step->entry]);
  case LAUNCH_CLEAR_PADDING: return clear_padding(run, step->buffers[0]);
  }
  return FP8C_OK;
}

static fp8c_status run_checked_launch(const Run *run, int index) {
  poison_new_buffers(run->program, &run->layout, run->call, index);
  RETURN_IF_FAILED(run_launch(run, &run->program->launches[index]));
  return poison_check_gaps(run->program, &run->layout, run->call, index);
}

// Even if there is nothing to prepare: with other flags, or a later compiler, there may be.
static fp8c_status check_prepared(const Run *run) {
  if (!(run->program->descriptor.entries >> FP8C_PREPARE & 1))
    return FP8C_OK;
  if (run->call->entry == FP8C_PREPARE)
    return address_set_add(&run->model->prepared, run->call->prepared);
  return address_set_has(&run->model->prepared, run->call->prepared)
             ? FP8C_OK
             : runtime_fail(FP8C_BAD_ARGUMENT, "this model has not filled `prepared`; call prepare first");
}

static fp8c_status run_launches(const Run *run) {
  const Program *program = run->program;
  const Backend *backend = program->backend;
  RETURN_IF_FAILED(arguments_check(program, run->call, &run->layout));
  RETURN_IF_FAILED(check_prepared(run));
  RETURN_IF_FAILED(backend->enter(run->model->state));
  bool checks = backend->checks_workspace && !run->call->before_launch;
  fp8c_status status = FP8C_OK;
  range_start(&run->model->ranges, program->descriptor.graph_name);
  for (int i = 0; i < program->launch_count && !status; i++)
    if (program->launches[i].entry == run->call->entry && observer_allows(run, &program->launches[i])) {
      range_start(&run->model->ranges, program->launches[i].name);
      status = checks ? run_checked_launch(run, i) : run_launch(run, &program->launches[i]);
      range_end(&run->model->ranges);
    }
  range_end(&run->model->ranges);
  backend->leave(run->model->state);
  return status;
}

fp8c_status runtime_call(fp8c_model *model, const fp8c_call *call) {
  if (!model || !call)
    return runtime_fail(FP8C_BAD_ARGUMENT, "%s is NULL", model ? "call" : "model");
  RETURN_IF_FAILED(check_ours(&model->program->descriptor, "model"));
  RETURN_IF_FAILED(check_size_field("fp8c_call", call->size, SHORTEST_CALL));
  RETURN_IF_FAILED(check_later_fields(call));
  fp8c_call whole = {0};
  call = memcpy(&whole, call, call->size < sizeof whole ? call->size : sizeof whole);
  if (call->entry == FP8C_PREPARE && !(model->program->descriptor.entries >> FP8C_PREPARE & 1))
    return FP8C_OK;
  if ((unsigned)call->entry > FP8C_BACKWARD || !(model->program->descriptor.entries >> call->entry & 1))
    return runtime_fail(FP8C_BAD_ARGUMENT, "this model has no entry point %d; backward needs --train",
                        (int)call->entry);
  Run run = {.model = model, .program = model->program, .call = call};
  fp8c_status status = layout_compute(run.program, call->dimensions, &run.layout);
  status = status ? status : run_launches(&run);
  layout_release(&run.layout);
  return status;
}
