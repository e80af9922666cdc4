#include "frontend/report/report.h"

#include <string.h>

#include "codegen/plan/print.h"
#include "frontend/files/json_file.h"
#include "ir/base/embed.h"
#include "ir/graph/remark.h"
#include "ir/syntax/print.h"

EMBED(page_html, "frontend/report/page.html");
EMBED(style_css, "frontend/report/style.css");
EMBED(viewer_js, "frontend/report/viewer.js");
EMBED(picture_js, "frontend/report/picture.js");

#define DATA_START(id) "<script type=\"application/json\" id=\"" id "\">"
#define SCRIPT_END "</script>"

enum { LARGEST_PAGE = 1 << 30 };

// Each line of IR ends with its source line, which the viewer takes off again.
void report_add_pass(Report *report, const Graph *graph, const char *name, bool was_off) {
  const char **lines = NEW_ARRAY(graph->arena, const char *, graph->nodes.count);
  EACH (node, graph->nodes)
    if ((*node)->where.source == report->source)
      lines[(*node)->id] = arena_format(graph->arena, "line %d", (*node)->where.line);
  Text ir = text_new(graph->arena);
  graph_print(&ir, graph, graph_name_nodes(graph, NULL), lines);
  PUSH(graph->arena, report->passes,
       (PassRecord){name, text_equal(ir.data, report->latest_ir) ? NULL : ir.data, was_off});
  report->latest_ir = ir.data;
}

static void add_remarks(cJSON *array, const Graph *graph) {
  EACH (each, graph->remarks->all) {
    cJSON *remark = json_add_object(array);
    cJSON_AddStringToObject(remark, "kind", remark_kind_name(each->kind));
    cJSON_AddStringToObject(remark, "pass", each->pass);
    cJSON_AddStringToObject(remark, "text", each->text);
    if (each->where.source) {
      cJSON_AddStringToObject(remark, "file", each->where.source->path);
      cJSON_AddNumberToObject(remark, "line", each->where.line);
      cJSON_AddNumberToObject(remark, "column", each->where.column);
    }
    if (each->bytes.factor) {
      cJSON_AddStringToObject(remark, "bytes", dim_text(graph->arena, each->bytes, &graph->open));
      cJSON_AddNumberToObject(remark, "typical_bytes", dim_estimate(each->bytes));
    }
  }
}

bool remarks_write_json(const Graph *graph, const char *path) {
  cJSON *remarks = cJSON_CreateArray();
  add_remarks(remarks, graph);
  return json_file_write(graph->context, path, remarks);
}

static void add_line(cJSON *lines, const Report *report, const Node *node) {
  if (node->where.source == report->source && node_class(node) != CLASS_LEAF)
    cJSON_AddItemToArray(lines, cJSON_CreateNumber(node->where.line));
}

static void add_traffic(cJSON *launch, const Graph *graph, const char *key, Traffic traffic) {
  double bytes = 0;
  EACH (term, traffic)
    bytes += size_estimate(term->a) * size_estimate(term->b);
  cJSON *object = cJSON_AddObjectToObject(launch, key);
  cJSON_AddStringToObject(object, "formula", traffic_text(graph, traffic));
  cJSON_AddNumberToObject(object, "bytes", bytes);
}

static void add_gemm_buffers(cJSON *buffers, const GemmPlan *gemm) {
  int used[] = {gemm->a.buffer,    gemm->b.buffer,      gemm->scale_a,      gemm->scale_b,
                gemm->bias.buffer, gemm->addend.buffer, gemm->result.buffer};
  for (int i = 0; i < COUNT_OF(used); i++)
    if (used[i] != NO_BUFFER)
      cJSON_AddItemToArray(buffers, cJSON_CreateNumber(used[i]));
}

static void add_launch(cJSON *launch, const Report *report, const Graph *graph, const PlannedLaunch *planned) {
  cJSON_AddStringToObject(launch, "kind", launch_kind_name(planned->kind));
  cJSON_AddStringToObject(launch, "name", planned->name);
  cJSON_AddStringToObject(launch, "description", planned->description);
  cJSON_AddNumberToObject(launch, "entry", planned->entry);
  if (planned->kind == LAUNCH_KERNEL || planned->tiled)
    cJSON_AddNumberToObject(launch, "kernel", planned->kernel);
  add_traffic(launch, graph, "reads", planned->reads);
  add_traffic(launch, graph, "writes", planned->writes);
  cJSON *buffers = cJSON_AddArrayToObject(launch, "buffers"), *lines = cJSON_AddArrayToObject(launch, "lines");
  if (planned->kind == LAUNCH_GEMM)
    add_gemm_buffers(buffers, &planned->gemm);
  if (planned->tiled && planned->tiled->product_count > 1)
    add_gemm_buffers(buffers, &planned->tiled->second);
  EACH (buffer, planned->buffers)
    cJSON_AddItemToArray(buffers, cJSON_CreateNumber(*buffer));
  if (!planned->step)
    return;
  EACH (root, planned->step->roots)
    add_line(lines, report, *root);
  EACH (term, planned->step->body.terms)
    if ((*term)->kind != TERM_LOAD)
      add_line(lines, report, (*term)->node);
}

static void add_kernel(cJSON *kernel, const PlannedKernel *planned, CompiledKernels compiled) {
  cJSON_AddStringToObject(kernel, "name", planned->name);
  cJSON_AddStringToObject(kernel, "source", planned->source);
  cJSON_AddNumberToObject(kernel, "threads", planned->threads);
  cJSON *builds = cJSON_AddArrayToObject(kernel, "builds");
  EACH (each, compiled)
    if (each->kernel == planned) {
      cJSON *build = json_add_object(builds);
      cJSON_AddNumberToObject(build, "architecture", each->architecture);
      cJSON_AddNumberToObject(build, "registers", each->registers);
      cJSON_AddNumberToObject(build, "spilled", each->spilled_bytes);
    }
}

static void add_buffer(cJSON *buffer, const PlannedBuffer *planned) {
  static const char *const spaces[] = {
      [SPACE_TENSOR] = "input",        [SPACE_SAVED] = "saved",           [SPACE_PREPARED] = "prepared",
      [SPACE_READINGS] = "readings",   [SPACE_ACCUMULATOR] = "workspace", [SPACE_UNSHARED] = "workspace",
      [SPACE_WORKSPACE] = "workspace", [SPACE_GEMM] = "workspace"};
  const Buffer *layout = &planned->layout;

  cJSON_AddStringToObject(buffer, "name", planned->name ? planned->name : "");
  cJSON_AddStringToObject(buffer, "space",
                          planned->is_result  ? "result"
                          : planned->is_alias ? "in a result"
                                              : spaces[layout->space]);
  cJSON_AddNumberToObject(buffer, "first", layout->first_launch);
  cJSON_AddNumberToObject(buffer, "last", layout->last_launch);
  cJSON_AddNumberToObject(buffer, "bytes",
                          size_estimate(layout->rows) * size_estimate(layout->pitch) * layout->element_bytes);
}

// Each `<` is escaped, so that nothing in the data can close the <script> element that holds it.
static bool print_data(Context *context, Text *page, cJSON *data) {
  const char *json = json_text(context, data);
  for (const char *c = json; c && *c; c++)
    text_append(page, *c == '<' ? "\\u003c" : c, *c == '<' ? strlen("\\u003c") : *c != '\t' && *c != '\n');
  return json;
}

static cJSON *describe(const Report *report, const Plan *plan, CompiledKernels compiled, const char *targets) {
  cJSON *data = cJSON_CreateObject();
  cJSON_AddStringToObject(data, "graph", plan->graph->name);
  cJSON_AddStringToObject(data, "targets", targets);
  cJSON_AddStringToObject(data, "path", report->source->path);
  cJSON_AddStringToObject(data, "source", report->source->text);
  add_remarks(cJSON_AddArrayToObject(data, "remarks"), plan->graph);
  cJSON *passes = cJSON_AddArrayToObject(data, "passes"), *launches = cJSON_AddArrayToObject(data, "launches");
  cJSON *kernels = cJSON_AddArrayToObject(data, "kernels"), *buffers = cJSON_AddArrayToObject(data, "buffers");
  EACH (record, report->passes) {
    cJSON *pass = json_add_object(passes);
    cJSON_AddStringToObject(pass, "name", record->name);
    cJSON_AddBoolToObject(pass, "off", record->was_off);
    if (record->ir)
      cJSON_AddStringToObject(pass, "ir", record->ir);
  }
  EACH (launch, plan->launches)
    add_launch(json_add_object(launches), report, plan->graph, launch);
  EACH (kernel, plan->kernels)
    add_kernel(json_add_object(kernels), kernel, compiled);
  EACH (buffer, plan->buffers)
    add_buffer(json_add_object(buffers), buffer);
  return data;
}

bool report_write(const Report *report, const Plan *plan, CompiledKernels kernels, const char *targets,
                  const char *path) {
  Context *context = plan->graph->context;
  Text page = text_new(context->arena);
  text_print(&page, "%s<style>\n%s</style>\n" DATA_START("model"), page_html, style_css);
  if (!print_data(context, &page, describe(report, plan, kernels, targets)))
    return false;
  text_print(&page, SCRIPT_END "\n" DATA_START("times") "null" SCRIPT_END "\n<script>\n%s%s" SCRIPT_END "\n",
             picture_js, viewer_js);
  return file_write(context, path, page.data, page.length);
}

static bool has_same_launches(const char *model_json, const Times *times) {
  cJSON *model = cJSON_Parse(model_json);
  const cJSON *launch;
  int count = 0;
  bool same = model;
  cJSON_ArrayForEach(launch, cJSON_GetObjectItem(model, "launches")) {
    if (cJSON_GetNumberValue(cJSON_GetObjectItem(launch, "entry")) != FP8C_PREPARE)
      same = same && count < times->count &&
             text_equal(cJSON_GetStringValue(cJSON_GetObjectItem(launch, "name")), times->launches[count++].name);
  }
  cJSON_Delete(model);
  return same && count == times->count;
}

bool report_add_times(Context *context, const char *path, const Times *times) {
  Bytes old;
  if (!file_read(context, path, LARGEST_PAGE, &old))
    return false;
  const char *model = strstr(old.data, DATA_START("model")), *start = strstr(old.data, DATA_START("times"));
  const char *end = start ? strstr(start, SCRIPT_END) : NULL;
  if (!model || !end || !has_same_launches(model + strlen(DATA_START("model")), times))
    return fail(context, "%s is not this model's report; write that with --report when you compile", path);
  cJSON *data = cJSON_CreateObject(), *launches = cJSON_AddArrayToObject(data, "launches");
  cJSON_AddStringToObject(data, "title", times->title);
  for (int i = 0; i < times->count; i++) {
    cJSON *launch = json_add_object(launches);
    double bytes = times->launches[i].bytes_read + times->launches[i].bytes_written;
    cJSON_AddNumberToObject(launch, "seconds", times->seconds[i]);
    cJSON_AddNumberToObject(launch, "floor", bytes / times->bytes_per_second);
  }
  Text page = text_new(context->arena);
  text_append(&page, old.data, (size_t)(start - old.data) + strlen(DATA_START("times")));
  if (!print_data(context, &page, data))
    return false;
  text_print(&page, "%s", end);
  return file_write(context, path, page.data, page.length);
}
