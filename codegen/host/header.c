#include "codegen/host/header.h"

#include <inttypes.h>
#include <string.h>

#include "codegen/plan/descriptor.h"
#include "ir/base/embed.h"
#include "runtime/call/layout.h"
#include "runtime/model/fingerprint.h"

EMBED(interface_header, "runtime/fp8c.h");

typedef struct {
  const Graph *graph;
  const fp8c_descriptor *descriptor;
  const char *prefix;
  bool takes_readings;
  Text dimension_parameters, dimension_values;
} Wrappers;

static const char *c_type(Arena *arena, fp8c_type type) {
  return type == FP8C_F32 ? "float" : type == FP8C_I32 ? "int32_t" : arena_format(arena, "fp8c_%s", dtypes[type].name);
}

static void emit_lifetime(Text *out, const Wrappers *wrappers) {
  text_print(out,
             "const fp8c_descriptor *%1$s_descriptor(void);\n\n"
             "static inline fp8c_status %1$s_open(int device, fp8c_model **model) {\n"
             "  fp8c_status status = %1$s_descriptor()->check(%1$s_descriptor(), %2$#" PRIx64 "U);\n"
             "  if (model)\n    *model = NULL;\n"
             "  return status ? status : %1$s_descriptor()->open(%1$s_descriptor(), device, model);\n}\n\n"
             "static inline void %1$s_close(fp8c_model *model) { %1$s_descriptor()->close(model); }\n\n"
             "/* Why this thread's last failed call failed. */\n"
             "static inline const char *%1$s_error(void) { return %1$s_descriptor()->error(); }\n\n",
             wrappers->prefix, descriptor_fingerprint(wrappers->descriptor));
}

static void emit_sizes(Text *out, const Wrappers *wrappers) {
  text_print(out,
             "static inline fp8c_status %1$s_sizes(%2$sfp8c_sizes *sizes) {\n"
             "  const int64_t dimensions[] = {%3$s0};\n"
             "  if (sizes)\n    sizes->size = sizeof *sizes;\n"
             "  return %1$s_descriptor()->sizes(%1$s_descriptor(), dimensions, sizes);\n}\n\n",
             wrappers->prefix, wrappers->dimension_parameters.data, wrappers->dimension_values.data);
}

static const char *tensor_type_text(const Graph *graph, const fp8c_tensor *tensor) {
  Node typed = {.dtype = (DType)tensor->type, .shape.rank = tensor->rank};
  for (int axis = 0; axis < tensor->rank; axis++)
    typed.shape.dims[axis] = (Dim){tensor->shape[axis].factor, .powers = tensor->shape[axis].powers};
  return node_type_text(graph, &typed);
}

static bool is_written_by(const Graph *graph, const fp8c_tensor *tensor, fp8c_entry entry) {
  return tensor->role == FP8C_STATE ? !graph->trains || entry == FP8C_BACKWARD : tensor_is_written(tensor);
}

static bool has_open_constant(const Graph *graph) {
  bool open = false;
  EACH (input, graph->inputs)
    open |= input->constant && !dim_is_fixed(node_elements(input->node));
  return open;
}

static void emit_entry(Text *out, const Wrappers *wrappers, fp8c_entry entry, const char *name, const char *constant) {
  Identifiers identifiers = identifiers_new(out->arena, &wrappers->graph->open);
  Text addresses = text_new(out->arena);
  bool prepares = entry == FP8C_PREPARE; // It needs no open dimension, unless a const input has one.
  const char *dimensions = !prepares || has_open_constant(wrappers->graph) ? wrappers->dimension_parameters.data : "";
  text_print(out, "static inline fp8c_status %s_%s(\n    fp8c_model *model,%s%.*s\n", wrappers->prefix, name,
             *dimensions ? " " : "", (int)MAX(strlen(dimensions), 1) - 1, dimensions);
  for (int i = 0; i < wrappers->descriptor->tensor_count; i++) {
    const fp8c_tensor *tensor = wrappers->descriptor->tensors[i];
    const char *parameter = tensor->entries >> entry & 1 ? identifiers_claim(&identifiers, tensor->name, "") : NULL;
    text_join(&addresses, ", ", parameter ? arena_format(out->arena, "(void *)%s", parameter) : "NULL");
    if (parameter)
      text_print(out, "    %s%s *%s, /* %s */\n", is_written_by(wrappers->graph, tensor, entry) ? "" : "const ",
                 c_type(out->arena, tensor->type), parameter, tensor_type_text(wrappers->graph, tensor));
  }
  bool trains = wrappers->graph->trains && !prepares, has_constants = wrappers->descriptor->entries >> FP8C_PREPARE & 1;
  if (has_constants)
    text_print(out, "    %svoid *prepared, size_t prepared_bytes,\n", prepares ? "" : "const ");
  if (wrappers->takes_readings)
    text_print(out, "    fp8c_reading *readings,\n");
  text_print(out, "    %svoid *workspace, size_t workspace_bytes, void *stream) {\n",
             trains ? "void *saved, size_t saved_bytes, " : "");
  text_print(out, "  const int64_t dimensions[%d] = {%s0};\n  void *const tensors[] = {%s};\n",
             wrappers->graph->open.count + 1, *dimensions ? wrappers->dimension_values.data : "", addresses.data);
  text_print(out, "  const fp8c_call call = {sizeof(fp8c_call), %s, dimensions, tensors, workspace, workspace_bytes,\n",
             constant);
  text_print(out, "                          %s, stream, NULL, NULL, 0, %s, %s};\n",
             trains ? "saved, saved_bytes" : "NULL, 0", has_constants ? "(void *)prepared, prepared_bytes" : "NULL, 0",
             wrappers->takes_readings ? "readings" : "NULL");
  text_print(out, "  return %s_descriptor()->call(model, &call);\n}\n\n", wrappers->prefix);
}

void emit_header(Text *out, const Plan *plan, const char *prefix) {
  const Graph *graph = plan->graph;
  Arena *arena = out->arena;
  Wrappers wrappers = {graph,           descriptor_from_graph(graph),
                       prefix,          plan->instruments.stats || plan->instruments.check_finite,
                       text_new(arena), text_new(arena)};
  Identifiers identifiers = identifiers_new(arena, &graph->open);
  for (int i = 0; i < graph->open.count; i++) {
    text_print(&wrappers.dimension_parameters, "int64_t %s, ", identifiers.open.names[i]);
    text_print(&wrappers.dimension_values, "%s, ", identifiers.open.names[i]);
  }
  text_print(out, "/* Graph %s, compiled by fp8c. Its own functions are at the end. */\n\n%s\n", graph->name,
             interface_header);
  text_print(out, "#ifndef FP8C_MODEL_%1$s\n#define FP8C_MODEL_%1$s\n\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n",
             prefix);
  emit_lifetime(out, &wrappers);
  emit_sizes(out, &wrappers);
  if (wrappers.descriptor->entries >> FP8C_PREPARE & 1)
    emit_entry(out, &wrappers, FP8C_PREPARE, "prepare", "FP8C_PREPARE");
  emit_entry(out, &wrappers, FP8C_FORWARD, "forward", "FP8C_FORWARD");
  if (graph->trains)
    emit_entry(out, &wrappers, FP8C_BACKWARD, "backward", "FP8C_BACKWARD");
  text_print(out, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
}
