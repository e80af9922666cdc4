#include "codegen/host/tables.h"

#include <inttypes.h>

#include "codegen/device/headers.h"
#include "codegen/plan/descriptor.h"
#include "codegen/plan/memory.h"

#define TEXT(...) arena_format(out->arena, __VA_ARGS__)

static const char *const entry_constants[] = {"FP8C_PREPARE", "FP8C_FORWARD", "FP8C_BACKWARD"};

const char *kernel_source_file(Arena *arena, const PlannedKernel *kernel) {
  return arena_format(arena, "%s.cu", kernel->name);
}

const char *kernel_cubin_file(Arena *arena, const PlannedKernel *kernel, int architecture) {
  return arena_format(arena, "%s.sm_%d.cubin", kernel->name, architecture);
}

static const char *extent_text(const Text *out, fp8c_extent extent) {
  return extent.powers ? TEXT("{%" PRId64 ", 0x%" PRIx64 "}", extent.factor, extent.powers)
                       : TEXT("{%" PRId64 "}", extent.factor);
}

static const char *size_text(const Text *out, Size size) {
  const char *fields[] = {"groups", "room", "divisor", "plus", "multiple", "least", "most"};
  int64_t values[] = {size.groups, size.room, size.divisor, size.plus, size.multiple, size.least, size.most};
  Text text = text_new(out->arena);
  for (int i = 0; i < COUNT_OF(fields); i++)
    if (values[i])
      text_print(&text, ", .%s = %" PRId64, fields[i], values[i]);
  return TEXT("{%s%s}", extent_text(out, size.extent), text.data);
}

static const char *product_text(const Text *out, Product product) {
  return TEXT("{%s, %s}", size_text(out, product.a), size_text(out, product.b));
}

// Names in the IR hold only letters, digits, dots and underscores, so they need no escapes.
static const char *tensor_text(const Text *out, const fp8c_tensor *tensor) {
  static const char *const roles[] = {"FP8C_INPUT",          "FP8C_OUTPUT",      "FP8C_OUTPUT_GRADIENT",
                                      "FP8C_INPUT_GRADIENT", "FP8C_ACCUMULATOR", "FP8C_STATE"};
  Text shape = text_new(out->arena);
  for (int axis = 0; axis < MAX(tensor->rank, 1); axis++)
    text_join(&shape, ", ", extent_text(out, tensor->shape[axis]));
  return TEXT("&(const fp8c_tensor){sizeof(fp8c_tensor), \"%s\", %s, %s, 0x%x, %d, {%s}, 0x%x}", tensor->name,
              roles[tensor->role], dtypes[tensor->type].constant, tensor->entries, tensor->rank, shape.data,
              tensor->unread);
}

static void emit_interface(Text *out, const fp8c_descriptor *descriptor) {
  text_print(out, "static const char *const dimension_names[] = {");
  for (int i = 0; i < descriptor->dimension_count; i++)
    text_print(out, "\"%s\", ", descriptor->dimension_names[i]);
  text_print(out, "NULL};\n\nstatic const fp8c_tensor *const tensors[] = {\n");
  for (int i = 0; i < descriptor->tensor_count; i++)
    text_print(out, "  %s,\n", tensor_text(out, descriptor->tensors[i]));
  text_print(out, "};\n\n");
}

static void emit_probe_table(Text *out, const Plan *plan) {
  text_print(out, "static const fp8c_probe *const probes[] = {\n");
  EACH (item, plan->probes) {
    const fp8c_probe *probe = *item;
    text_print(out, "  &(const fp8c_probe){sizeof(fp8c_probe), %s, %s, %s, \"%s\", %s, %d, %d},\n",
               probe->kind == FP8C_CAST ? "FP8C_CAST" : "FP8C_VALUE", entry_constants[probe->entry],
               tensor_text(out, probe->value), probe->operation, text_c_string(out->arena, probe->file), probe->line,
               probe->column);
  }
  text_print(out, "  NULL};\n\n");
}

static void emit_host_kernel_table(Text *out, const Plan *plan) {
  EACH (kernel, plan->kernels)
    if (!kernel->is_optional)
      text_print(out, "void host_%s(void **arguments);\n", kernel->name);
  text_print(out, "\nstatic const Kernel kernels[] = {\n");
  EACH (kernel, plan->kernels)
    text_print(out, "  {\"%s\", %d, .host_entry = %s},\n", kernel->name, kernel->threads,
               kernel->is_optional ? "NULL" : TEXT("host_%s", kernel->name));
  text_print(out, "  {0}};\n\n");
}

// The source comes along, with its headers, for GPUs that have no cubin here.
static void emit_gpu_kernel_table(Text *out, const Plan *plan, const Targets *targets) {
  Text rows = text_new(out->arena);
  for (int i = 0; i < device_header_count; i++) {
    text_print(out, "EMBED(header_%d, \"%s\");\n", i, device_headers[i].name);
    text_print(&rows, "  {\"%s\", header_%d},\n", device_headers[i].name, i);
  }
  text_print(out, "\nstatic const Header headers[] = {\n%s};\n\n", rows.data);
  rows = text_new(out->arena);
  EACH (kernel, plan->kernels) {
    text_print(out, "EMBED(source_%s, \"%s\");\n", kernel->name, kernel_source_file(out->arena, kernel));
    text_print(&rows, "  {\"%s\", %d, %d, %d, source_%s, {", kernel->name, kernel->threads, kernel->shared_bytes,
               kernel->is_optional, kernel->name);
    for (const int *sm = targets->architectures; sm < targets->architectures + targets->count; sm++) {
      text_print(out, "EMBED(sm_%d_%s, \"%s\");\n", *sm, kernel->name, kernel_cubin_file(out->arena, kernel, *sm));
      text_print(&rows, "%ssm_%d_%s", sm == targets->architectures ? "" : ", ", *sm, kernel->name);
    }
    text_print(&rows, "}},\n");
  }
  text_print(out, "\nstatic const Kernel kernels[] = {\n%s  {0}};\n\n", rows.data);
}

static void emit_buffers(Text *out, const Plan *plan) {
  static const char *const spaces[] = {"SPACE_TENSOR",      "SPACE_SAVED",    "SPACE_PREPARED",  "SPACE_READINGS",
                                       "SPACE_ACCUMULATOR", "SPACE_UNSHARED", "SPACE_WORKSPACE", "SPACE_GEMM"};
  text_print(out, "static const Buffer buffers[] = {\n");
  EACH (buffer, plan->buffers) {
    const Buffer *layout = &buffer->layout;
    text_print(out, "  {%s, %d, %d, %d, %d, %s, %s}, // %d: %s\n", spaces[layout->space], layout->tensor,
               layout->first_launch, layout->last_launch, layout->element_bytes, size_text(out, layout->rows),
               size_text(out, layout->pitch), (int)(buffer - plan->buffers.items), buffer->name ? buffer->name : "");
  }
  text_print(out, "};\n\nstatic const Packing packings[] = {\n");
  EACH (packing, plan->packings) {
    text_print(out, "  {%s, %d, (const Placement[]){", entry_constants[packing->entry], packing->count);
    for (const Placement *place = packing->placements; place < packing->placements + packing->count; place++)
      text_print(out, "{%d, %d, %d}, ", place->buffer, place->result, place->earlier_alias);
    text_print(out, "}},\n");
  }
  text_print(out, "  {0},\n};\n\n");
}

static void emit_saved_terms(Text *out, const Plan *plan) {
  text_print(out, "static const fp8c_extent saved_terms[] = {{0}");
  Traffic terms = plan_saved_bound(plan);
  EACH (term, terms)
    text_print(out, ", %s", extent_text(out, term->a.extent));
  text_print(out, "};\n\n");
}

static const char *matrix_text(const Text *out, const MatrixPlan *matrix) {
  return TEXT("{%d, %s, %s, %d}", matrix->buffer, dtypes[matrix->type].constant, size_text(out, matrix->pitch),
              matrix->transposed);
}

static void emit_gemm(Text *out, const GemmPlan *gemm) {
  const char *fields[] = {"a", "b", "bias", "addend", "result"};
  const MatrixPlan *matrices[] = {&gemm->a, &gemm->b, &gemm->bias, &gemm->addend, &gemm->result};

  for (int i = 0; i < COUNT_OF(fields); i++)
    text_print(out, "     .%s = %s,\n", fields[i], matrix_text(out, matrices[i]));
  text_print(out, "     .scale_a = %d, .scale_b = %d, .scratch = %d, .scales = %d, .fast_accum = %d,\n", gemm->scale_a,
             gemm->scale_b, gemm->scratch, gemm->scales, gemm->fast_accum);
  if (gemm->stacks_b || gemm->stacks_scale_a || gemm->stacks_scale_b)
    text_print(out, "     .stacks_b = %d, .stacks_scale_a = %d, .stacks_scale_b = %d,\n", gemm->stacks_b,
               gemm->stacks_scale_a, gemm->stacks_scale_b);
  text_print(out, "     .first_column = %" PRId64 ", .rows = %s, .columns = %s, .inner = %s},\n", gemm->first_column,
             size_text(out, gemm->rows), size_text(out, gemm->columns), size_text(out, gemm->inner));
}

static void emit_tiled(Text *out, const TiledPlan *tiled) {
  text_print(out,
             "   .tiled = &(const TiledPlan){.product_count = %d, .tile_width = %d, .panels = %d, .is_guarded = %d,\n",
             tiled->product_count, tiled->tile_width, tiled->panels, tiled->is_guarded);
  text_print(out, "    .narrow_kernel = %d, .whole_columns = %s,\n", tiled->narrow_kernel,
             size_text(out, tiled->whole_columns));
  const GroupPlan *groups = &tiled->groups;
  if (groups->experts)
    text_print(out, "    .groups = {%s, %d, %d, %s, %d, %d},\n",
               groups->grouping == GROUPED_ROWS ? "GROUPED_ROWS" : "GROUPED_INNER", groups->order, groups->experts,
               size_text(out, groups->slots), groups->visits_all, groups->has_main_loop);
  if (tiled->product_count > 1) {
    text_print(out, "    .second = {\n");
    emit_gemm(out, &tiled->second);
  }
  text_print(out, "   },\n");
}

static void emit_traffic(Text *out, const char *field, Traffic traffic) {
  text_print(out, "   .%s = (const Product[]){", field);
  EACH (term, traffic)
    text_print(out, "%s, ", product_text(out, *term));
  text_print(out, "{{{0}}}},\n");
}

static void emit_launch(Text *out, const PlannedLaunch *launch) {
  static const char *const kinds[] = {"LAUNCH_KERNEL", "LAUNCH_GEMM", "LAUNCH_CLEAR_ACCUMULATORS",
                                      "LAUNCH_CLEAR_PADDING"};
  text_print(out, "  {%s, %s, \"%s\", // %s\n", entry_constants[launch->entry], kinds[launch->kind], launch->name,
             launch->description);
  if (launch->kind == LAUNCH_KERNEL || launch->tiled)
    text_print(out, "   .kernel = %d, .blocks = %s,\n", launch->kernel, product_text(out, launch->blocks));
  if (launch->most_blocks)
    text_print(out, "   .most_blocks = %d,\n", launch->most_blocks);
  if (launch->sorted_rows.groups)
    text_print(out, "   .sorted_rows = %s,\n", size_text(out, launch->sorted_rows));
  Text buffers = text_new(out->arena), sizes = text_new(out->arena);
  EACH (buffer, launch->buffers)
    text_join(&buffers, ", ", TEXT("%d", *buffer));
  EACH (size, launch->sizes)
    text_join(&sizes, ", ", size_text(out, *size));
  if (buffers.length)
    text_print(out, "   .buffer_count = %d, .buffers = (const int[]){%s},\n", launch->buffers.count, buffers.data);
  if (sizes.length)
    text_print(out, "   .size_count = %d, .sizes = (const Size[]){%s},\n", launch->sizes.count, sizes.data);
  if (launch->kind == LAUNCH_GEMM) {
    text_print(out, "   .gemm = &(const GemmPlan){\n");
    emit_gemm(out, &launch->gemm);
  }
  if (launch->tiled)
    emit_tiled(out, launch->tiled);
  emit_traffic(out, "reads", launch->reads);
  emit_traffic(out, "writes", launch->writes);
  text_print(out, "  },\n");
}

static void emit_program(Text *out, const Plan *plan, const Targets *targets, const fp8c_descriptor *descriptor) {
  text_print(out,
             "static const Program program = {\n"
             "  .descriptor = {sizeof(fp8c_descriptor), FP8C_ABI_VERSION, \"%s\", \"%s\", 0x%x, %d, dimension_names, "
             "%d, tensors,\n"
             "                 runtime_open, runtime_close, runtime_sizes, runtime_call, runtime_fallback_gemms, "
             "runtime_error,\n                 sizeof saved_terms / sizeof *saved_terms, saved_terms, %d, probes, "
             "runtime_check},\n"
             "  .backend = &fp8c_%s_backend, .marks_ranges = %d,\n",
             descriptor->graph_name, targets_text(out->arena, targets), descriptor->entries,
             descriptor->dimension_count, descriptor->tensor_count, plan->probes.count, targets->cpu ? "host" : "cuda",
             plan->instruments.profile);
  if (plan->tunings.count) {
    text_print(out, "  .tunings = (const Tuning[]){\n");
    EACH (tuning, plan->tunings)
      text_print(out, "    {\"%s\", %d},\n", tuning->gemm_key, tuning->candidate);
    text_print(out, "    {0}},\n");
  }
  text_print(out, "  .architectures = {");
  for (int i = 0; i < targets->count; i++)
    text_print(out, "%s%d", i ? ", " : "", targets->architectures[i]);
  text_print(out, "}, .capabilities = 0x%x,\n", targets_capabilities(targets));
  if (!targets->cpu)
    text_print(out, "  .header_count = %d, .headers = headers,\n", device_header_count);
  text_print(out,
             "  .kernel_count = %d, .kernels = kernels, .clear_kernel = %d, .gemm_kernel = %d,\n"
             "  .buffer_count = %d, .buffers = buffers, .packings = packings,\n"
             "  .launch_count = %d, .launches = launches,\n};\n\n",
             plan->kernels.count, plan->clear_kernel, plan->gemm_kernel, plan->buffers.count, plan->launches.count);
}

void emit_host_code(Text *out, const Plan *plan, const Targets *targets, const char *prefix) {
  const fp8c_descriptor *descriptor = descriptor_from_plan(plan);
  text_print(out,
             "// Graph %s, compiled by fp8c. An extent is {factor, powers of the open dimensions}.\n"
             "#include \"embed.h\"\n#include \"program.h\"\n\n",
             plan->graph->name);
  emit_interface(out, descriptor);
  emit_probe_table(out, plan);
  if (targets->cpu)
    emit_host_kernel_table(out, plan);
  else
    emit_gpu_kernel_table(out, plan, targets);
  emit_buffers(out, plan);
  emit_saved_terms(out, plan);
  text_print(out, "static const Launch launches[] = {\n");
  EACH (launch, plan->launches)
    emit_launch(out, launch);
  text_print(out, "  {0}};\n\n");
  emit_program(out, plan, targets, descriptor);
  const char *exported[] = {"fp8c_describe", TEXT("%s_descriptor", prefix)};
  for (int i = 0; i < COUNT_OF(exported); i++)
    text_print(
        out,
        "__attribute__((visibility(\"default\"))) const fp8c_descriptor *%s(void) { return &program.descriptor; }\n",
        exported[i]);
}

void emit_host_kernels(Text *out, const Plan *plan) {
  EACH (kernel, plan->kernels)
    if (!kernel->is_optional)
      text_print(out, "%sHOST_ENTRY(%s)\n\n", kernel->source, kernel->name);
}
