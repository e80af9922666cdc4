// fp8c model.ir -o model.so
#include <string.h>

#include "codegen/device/headers.h"
#include "codegen/host/header.h"
#include "codegen/host/tables.h"
#include "codegen/link/link.h"
#include "codegen/plan/build.h"
#include "codegen/plan/print.h"
#include "frontend/cli/clashes.h"
#include "frontend/cli/idle_options.h"
#include "frontend/commands/commands.h"
#include "frontend/files/folder.h"
#include "frontend/files/tuning_file.h"
#include "frontend/parser/load.h"
#include "frontend/report/report.h"
#include "ir/graph/remark.h"
#include "ir/syntax/print.h"
#include "passes/fusion/explain.h"

#define HEADER_MARK ", compiled by fp8c. Its own functions are at the end. */"
#define DUMP_MARK "// Written by fp8c --dump-kernels.\n"

typedef enum { STAGE_IR, STAGE_PLAN, STAGE_CUDA, STAGE_PTX, STAGE_C, STAGE_LIBRARY } Stage;

typedef struct {
  Context *context;
  const Options *options;
  Stage stage;
  Targets targets;
  const char *header_path, *prefix;
  Schedule *schedule;
  Plan *plan;
  CompiledKernels kernels;
  Text dumps;
  Report report;
} Job;

static bool choose_stage(Job *job) {
  static const char *const names[] = {"ir", "plan", "cuda", "ptx", "c"};
  const char *wanted = job->options->emit;
  job->stage = STAGE_LIBRARY;
  for (Stage stage = 0; stage < STAGE_LIBRARY; stage++)
    if (text_equal(wanted, names[stage]))
      job->stage = stage;
  return !wanted || job->stage != STAGE_LIBRARY ||
         fail_usage(job->context, "--emit takes ir, plan, cuda, ptx or c, not '%s'", wanted);
}

static bool choose_targets(Job *job) {
  if (!job->options->targets)
    job->targets = targets_default();
  else if (!targets_parse(job->context, job->options->targets, &job->targets))
    return false;
  return job->stage != STAGE_PTX || !job->targets.cpu || fail_usage(job->context, "the cpu target has no PTX");
}

static bool choose_names(Job *job) {
  Arena *arena = job->context->arena;
  const Options *options = job->options;
  bool writes_library = job->stage == STAGE_LIBRARY && options->output;
  const char *output = writes_library ? options->output : "model.so";
  const char *stem = arena_copy(arena, output, strlen(output) - (text_ends_with(output, ".so") ? strlen(".so") : 0));
  const char *slash = strrchr(stem, '/');
  job->header_path = writes_library ? arena_format(arena, "%s.h", stem) : NULL;
  job->prefix = identifier_from(arena, options->name ? options->name : slash ? slash + 1 : stem);
  if (text_equal(job->prefix, "fp8c") || text_equal(job->prefix, "runtime")) // These start the runtime's own names.
    job->prefix = arena_format(arena, "%s_model", job->prefix);
  if (options->name && !text_equal(options->name, job->prefix))
    return fail_usage(job->context, "--name=%s cannot start the names of C functions; try %s", options->name,
                      job->prefix);
  return clashes_check(job->context, options, job->header_path);
}

static void note_missing_block_modes(const Pipeline *pipeline) {
  bool has_blocks = false;
  EACH (node, pipeline->graph->nodes)
    has_blocks |= (*node)->op == OP_BLOCK_SCALES && !(*node)->experts;
  if (has_blocks && !(pipeline->capabilities & BLOCK_SCALES))
    print_note(
        "cuBLASLt has block scales only on sm_90, so these GEMMs run on widened operands, which is slower than bf16");
}

static void note_experts_gemms(const Job *job, const Pipeline *pipeline) {
  bool has_experts = false;
  EACH (step, job->schedule->steps)
    has_experts |= (*step)->is_gemm && (*step)->gemm.result->experts;
  if (has_experts && !(pipeline->capabilities & WGMMA))
    print_note("experts use the tensor cores only on sm_90, and are very slow on other GPUs");
  if (has_experts && job->options->passes.switches[pass_find("generate-gemm")] == SWITCH_OFF)
    print_note("-fno-generate-gemm does not move experts' GEMMs to cuBLASLt: they are always generated");
}

static void after_pass(void *state, const Pipeline *pipeline, int pass, bool was_off) {
  Job *job = state;
  Graph *graph = pipeline->graph;
  if (job->options->report)
    report_add_pass(&job->report, graph, passes[pass].name, was_off);
  if (!job->options->passes.print_after[pass])
    return;
  text_print(&job->dumps, "# After %s%s\n", passes[pass].name, was_off ? " (switched off)" : "");
  if (pass >= pass_find("place-copies"))
    schedule_print(&job->dumps, schedule_build(graph, pipeline->fusions));
  else
    graph_print(&job->dumps, graph, graph_name_nodes(graph, NULL), NULL);
}

// Once their gradients are derived, they are const inputs like any other.
static bool keep_casts(Graph *graph, Names kept) {
  EACH (name, kept) {
    Port *found = NULL;
    EACH (input, graph->inputs)
      found = input->role == ROLE_INPUT && text_equal(input->name, *name) ? input : found;
    if (!found)
      return fail_usage(graph->context, "--keep-casts: '%s' is not an input", *name);
    found->constant = true;
  }
  return true;
}

static bool make_plan(Job *job) {
  Context *context = job->context;
  Pipeline pipeline;
  if (!load_pipeline(context, job->options, &pipeline))
    return false;
  pipeline.capabilities = targets_capabilities(&job->targets);
  if (job->options->remarks || job->options->report)
    pipeline.graph->remarks = NEW(context->arena, Remarks);
  job->dumps = text_new(context->arena);
  job->report.source = pipeline.source;
  bool ok = passes_run(&pipeline, after_pass, job) && keep_casts(pipeline.graph, job->options->kept);
  if ((job->dumps.length && !file_write(context, "-", job->dumps.data, job->dumps.length)) || !ok)
    return false;
  note_missing_block_modes(&pipeline);
  note_idle_graph_options(job->options, &pipeline);
  job->schedule = schedule_build(pipeline.graph, pipeline.fusions);
  note_experts_gemms(job, &pipeline);
  note_idle_kept_casts(job->options, job->schedule);
  if (pipeline.graph->remarks)
    schedule_explain(job->schedule);
  job->plan = plan_build(job->schedule, pipeline.reuse_buffers, job->options->instruments);
  return !job->options->tuning || tuning_file_read(context, job->options->tuning, &job->plan->tunings);
}

static void note_idle_options(const Job *job) {
  const Options *options = job->options;
  if (!job->header_path && job->stage != STAGE_C) {
    note_idle_option(options, "--name", "only a library and --emit=c hold it");
    note_idle_option(options, "--tuning", "only a library and --emit=c hold it");
  } else if (!tunings_may_apply(job->plan, job->targets.cpu)) {
    note_idle_option(options, "--tuning", "the file has no choice for a GEMM of this model's sizes, on this target");
  }
  if (!job->kernels.count)
    note_idle_option(options, "--verbose", "no kernel is compiled for a GPU");
  bool shows_kernels = options->dump_kernels || options->report;
  if (job->stage == STAGE_IR && !shows_kernels) {
    note_idle_option(options, "--stats", "probes are added after the IR");
    note_idle_option(options, "--check-finite", "probes are added after the IR");
  }
  if (job->stage <= STAGE_PLAN && !shows_kernels)
    note_idle_option(options, "--profile", "it changes only the generated code");
  if (!(targets_capabilities(&job->targets) & WGMMA)) {
    note_idle_option(options, "-fgenerate-gemm", "that pass needs sm_90 as the only target");
    note_idle_option(options, "-ffuse-gemm-consumers", "that pass needs sm_90 as the only target");
  }
}

// The user did not choose this file's name, so what is already there is replaced only if it holds one of `marks`.
static bool may_write(Context *context, const char *path, const char *const *marks) {
  if (!file_is_foreign(context->arena, path, marks))
    return true;
  warn_at(context, (Position){0}, "%s is kept as it is, since fp8c did not write it; move it away to get fp8c's", path);
  return false;
}

// Release 0.1.0 left no mark, but each of its files has the namespace, or starts as it still does.
static bool dump_file(Context *context, const char *folder, const char *name, const char *text) {
  Arena *arena = context->arena;
  const char *marks[] = {DUMP_MARK, "namespace fp8c", arena_copy(arena, text, strcspn(text, "\n")), NULL};
  const char *path = arena_format(arena, "%s/%s", folder, name), *marked = arena_format(arena, "%s" DUMP_MARK, text);
  return !may_write(context, path, marks) || file_write(context, path, marked, strlen(marked));
}

// The library goes into a subfolder, so that `nvcc -I FOLDER/include` compiles a dumped kernel.
static bool dump_kernels(const Job *job, const char *folder) {
  Context *context = job->context;
  const char *include = arena_format(context->arena, "%s/include", folder);
  bool ok = folder_make(context, include);
  for (const Header *header = device_headers; ok && header < device_headers + device_header_count; header++)
    ok = dump_file(context, include, header->name, header->text);
  for (int i = 0; ok && i < job->plan->kernels.count; i++) {
    const PlannedKernel *kernel = &job->plan->kernels.items[i];
    if (i != job->plan->clear_kernel && i != job->plan->gemm_kernel)
      ok = dump_file(context, folder, kernel_source_file(context->arena, kernel), kernel->source);
  }
  return ok;
}

static bool compile_kernels(Job *job) {
  bool builds = job->stage == STAGE_LIBRARY && (job->options->output || job->options->remarks);
  bool wanted = !job->targets.cpu && (builds || job->stage == STAGE_PTX || job->options->report);
  if (wanted && !cubins_compile(job->plan, &job->targets, job->stage == STAGE_PTX, &job->kernels))
    return false;
  EACH (result, job->kernels)
    if (job->options->verbose)
      fprintf(stderr, "%s sm_%d: %d threads, %d registers, %d bytes spilled\n", result->kernel->name,
              result->architecture, result->kernel->threads, result->registers, result->spilled_bytes);
  return true;
}

static bool emit_stage(const Job *job) {
  Text out = text_new(job->context->arena);
  if (job->stage == STAGE_IR)
    schedule_print(&out, job->schedule);
  else if (job->stage == STAGE_PLAN)
    plan_print(&out, job->plan);
  else if (job->stage == STAGE_C)
    emit_host_code(&out, job->plan, &job->targets, job->prefix);
  else if (job->stage == STAGE_CUDA)
    EACH (kernel, job->plan->kernels)
      text_join(&out, "\n", kernel->source);
  else
    EACH (ptx, job->kernels)
      text_join(&out, "\n", ptx->image.data);
  return file_write(job->context, job->options->output ? job->options->output : "-", out.data, out.length);
}

static bool write_library(const Job *job) {
  Context *context = job->context;
  Bytes library;
  Text header = text_new(context->arena);
  emit_header(&header, job->plan, job->prefix);
  Output outputs[2];
  if (!link_model(job->plan, &job->targets, job->kernels, job->prefix, &library) ||
      !output_open(context, job->options->output, &outputs[0]))
    return false;
  fwrite(library.data, 1, library.bytes, outputs[0].stream);
  // A device or a pipe gets no header beside it.
  if (outputs[0].is_direct || !may_write(context, job->header_path, (const char *[]){HEADER_MARK, NULL}))
    return outputs_commit(context, outputs, 1);
  if (!output_open(context, job->header_path, &outputs[1])) {
    output_abandon(&outputs[0]);
    return false;
  }
  fwrite(header.data, 1, header.length, outputs[1].stream);
  return outputs_commit(context, outputs, 2);
}

static bool explain(const Job *job) {
  const Graph *graph = job->plan->graph;
  if (!graph->remarks)
    return true;
  remarks_sort(graph->remarks);
  Text remarks = text_new(graph->arena);
  if (job->options->remarks == REMARKS_TEXT) {
    remarks_print(&remarks, graph);
    fputs(remarks.data, stderr);
  }
  return (job->options->remarks != REMARKS_JSON || remarks_write_json(graph, "-")) &&
         (!job->options->report || report_write(&job->report, job->plan, job->kernels,
                                                targets_text(graph->arena, &job->targets), job->options->report));
}

bool command_compile(Context *context, const Options *options) {
  Job job = {.context = context, .options = options};
  if (!choose_stage(&job) || !choose_targets(&job) || !choose_names(&job))
    return false;
  if (!make_plan(&job) || (options->dump_kernels && !dump_kernels(&job, options->dump_kernels)) ||
      !compile_kernels(&job) || !explain(&job))
    return false;
  note_idle_options(&job);
  return job.stage != STAGE_LIBRARY ? emit_stage(&job) : !options->output || write_library(&job);
}
