#include "passes/fusion/explain.h"

#include "ir/graph/remark.h"
#include "ir/syntax/print.h"
#include "passes/fusion/hoist.h"
#include "passes/fusion/merge.h"

#define LARGE_BYTES 1e6
#define LEAST_GAINFUL_FLOPS 3e10 // A training step of 1024 x 4096 x 4096 just breaks even on an H100.

typedef struct {
  Schedule *schedule;
  const Graph *graph;
  Arena *arena;
  // By node id.
  const char **names;
  Step **last_kernel; // To write or read the value.
  double *bytes_read; // So far.
} Explainer;

// The largest value that the step writes. A GEMM's own result counts only if it has no epilogue.
static const Node *subject_of(const Step *step) {
  const Node *largest = step->body.writes.count ? step->body.writes.items[0].node : step->gemm.result;
  EACH (write, step->body.writes)
    if (node_class(largest) == CLASS_MATRIX ||
        (node_class(write->node) != CLASS_MATRIX &&
         dim_estimate(node_bytes(write->node)) > dim_estimate(node_bytes(largest))))
      largest = write->node;
  return largest;
}

static Dim bytes_read_from(const Step *step, const Node *value) {
  Dim total = dim_fixed(0);
  EACH (term, step->body.terms) {
    Dim bytes = (*term)->sources[0] == value ? term_bytes_read(&step->body, *term) : dim_fixed(0);
    if (!dim_add(total, bytes, &total) && dim_estimate(bytes) > dim_estimate(total))
      total = bytes;
  }
  return total.factor || !step->is_gemm || step->body.guard ? total : node_bytes(value); // An operand of the GEMM.
}

static void explain_obstacle(const Explainer *explainer, Step *earlier, Step *reader, const Node *value, Remark about) {
  const Graph *graph = explainer->graph;
  const char *name = explainer->names[value->id], *subject = explainer->names[subject_of(reader)->id];
  Obstacle obstacle = merge_obstacle(explainer->schedule, earlier, reader);
  const Node *awaited = obstacle.awaited;
  about.kind = REMARK_MISSED;
  if (awaited && awaited->amax && body_casts_to_fp8(&reader->body)) {
    bool whole = dim_is(node_elements(awaited), 1);
    remark(graph, (Remark){REMARK_MISSED, "fuse-amax-cast", awaited->where, .bytes = about.bytes},
           "the scale of %s comes from this amax, so %s is read twice; %s scaling reads it once", subject, name,
           whole ? "delayed" : "blockwise");
    return;
  }
  remark(graph, about, "%s reads %s apart from %s: %s", subject, name, explainer->names[subject_of(earlier)->id],
         awaited ? arena_format(explainer->arena, "it has to wait for %s", explainer->names[awaited->id])
                 : obstacle.reason);
}

// A read is extra if another came before it, or if a kernel takes what a kernel wrote.
static void explain_read(const Explainer *explainer, Step *reader, const Node *value) {
  Dim bytes = bytes_read_from(reader, value);
  if (dim_estimate(bytes) < LARGE_BYTES)
    return;
  Step *earlier = explainer->last_kernel[value->id];
  bool meets_kernel = earlier && !reader->is_gemm && earlier->phase == reader->phase;
  bool repeats = (explainer->bytes_read[value->id] += dim_estimate(bytes)) > dim_estimate(node_bytes(value));
  const Node *subject = subject_of(reader);
  Remark about = {REMARK_NOTE, "schedule", subject->where, .bytes = bytes};
  if (meets_kernel && (repeats || earlier == explainer->schedule->producer[value->id]))
    explain_obstacle(explainer, earlier, reader, value, about);
  else if (repeats)
    remark(explainer->graph, about, "%s reads %s again: %s", explainer->names[subject->id], explainer->names[value->id],
           !earlier || reader->is_gemm       ? "a GEMM shares its reads with nothing"
           : reader->phase == PHASE_BACKWARD ? "backward needs it too"
                                             : "it runs at another time");
  if (!reader->is_gemm)
    explainer->last_kernel[value->id] = reader;
}

static void explain_fusions(const Explainer *explainer, const Step *step) {
  const Body *body = &step->body;
  const Graph *graph = explainer->graph;
  const Node *subject = subject_of(step), *widest_read = NULL;
  const char *name = explainer->names[subject->id];
  EACH (read, step->reads)
    if (!widest_read || dim_estimate(node_bytes(*read)) > dim_estimate(node_bytes(widest_read)))
      widest_read = *read;
  Dim one_read = widest_read ? bytes_read_from(step, widest_read) : dim_fixed(0);
  EACH (write, body->writes) {
    const Node *node = write->node;
    if (write->kind == WRITE_TRANSPOSED && explainer->schedule->fusions & FUSE_TRANSPOSE && step->roots.count > 1)
      remark(graph, (Remark){REMARK_APPLIED, "fuse-transpose", node->where, .bytes = node_bytes(node)},
             "%s is transposed as it is stored", explainer->names[node->id]);
    if (node->amax && body_casts_to_fp8(body))
      remark(graph, (Remark){REMARK_APPLIED, "fuse-amax-cast", node->where, .bytes = one_read},
             "%s and %s come from one read", explainer->names[node->id], name);
  }
  EACH (term, body->terms) {
    const Node *node = (*term)->node;
    bool is_inlined = (*term)->kind == TERM_COMPUTE && (*term)->span == SPAN_FULL && !body->guard &&
                      (!explainer->schedule->producer[node->id] || explainer->schedule->boundaries.unread[node->id]);
    if (is_inlined && node->is_users)
      remark(graph, (Remark){REMARK_APPLIED, "fuse-producers", node->where, .bytes = node_bytes(node)},
             "%s is not read from memory: the kernel of %s computes it", node->name, name);
  }
  if (body_count_indexed(body) && body_bytes_moved(body) >= LARGE_BYTES)
    remark(graph, (Remark){REMARK_NOTE, "schedule", .where = subject->where},
           "the shapes around %s fit no tile, so each element finds its own address, which is slow", name);
}

static void explain_gemm(const Explainer *explainer, const Gemm *gemm) {
  const Node *result = gemm->result;
  const char *name =
      explainer->names[result->id] ? explainer->names[result->id] : node_describe(explainer->arena, result);
  Remark about = {REMARK_NOTE, "place-copies", .where = result->where};
  bool padded[] = {gemm->pad_result_rows, gemm->pad_result, gemm->operands[GEMM_A].pad_columns && !gemm->inner.routing};
  Dim sizes[] = {gemm->rows, gemm->columns, gemm->inner};
  for (int i = 0; i < COUNT_OF(sizes); i++)
    if (padded[i])
      remark(explainer->graph, about, "%s needs the %c of %s, which is %s, padded to a multiple of %d",
             result->experts ? "the copy engine" : "cuBLASLt", "MNK"[i], name,
             dim_text(explainer->arena, sizes[i], &explainer->graph->open), GEMM_ALIGNMENT);
  const Step *weights_cast =
      explainer->schedule->producer[schedule_holder(explainer->schedule, result->operands[GEMM_B])->id];
  bool casts_weight = result->op == OP_SCALED_MATMUL && weights_cast && weights_cast->phase == PHASE_FORWARD;
  about.pass = "recipe";
  if (casts_weight && explainer->schedule->producer[result->id]->phase == PHASE_FORWARD &&
      2 * dim_estimate(node_elements(result)) * dim_estimate(gemm->inner) < LEAST_GAINFUL_FLOPS)
    remark(explainer->graph, about, "%s is too small to gain from FP8: its casts take longer than its GEMM saves",
           name);
}

static void explain_epilogue(const Explainer *explainer, const Step *step) {
  const Node *subject = subject_of(step);
  const char *name = explainer->names[subject->id];
  Remark about = {REMARK_APPLIED, "fuse-gemm-consumers", .where = subject->where};
  const Node *product = step->is_gemm ? step->gemm.result : NULL;
  EACH (read, step->reads) {
    const Step *source = explainer->schedule->producer[(*read)->id];
    if (!product && source && source->body.products.count && source->phase == step->phase &&
        node_class(*read) == CLASS_MATRIX)
      product = *read;
  }
  if (!product || step->body.guard)
    return;
  about.bytes = node_bytes(product);
  if (step->body.products.count && !body_is_bare_gemm(&step->body))
    remark(explainer->graph, about, "%s is computed in the epilogue of %s", name,
           step->body.products.count == 1 ? "a GEMM" : "a GEMM that makes two products at once");
  about.kind = REMARK_MISSED;
  if (!step->is_gemm && step->left_out_of_gemm)
    remark(explainer->graph, about, "%s is not computed in the GEMM that makes %s: %s", name,
           explainer->names[product->id], step->left_out_of_gemm);
}

static void explain_hoisting(const Explainer *explainer, const Step *step) {
  const Node *subject = subject_of(step);
  const char *name = explainer->names[subject->id];
  Remark about = {REMARK_APPLIED, "hoist-const", subject->where, .bytes = node_bytes(subject)};
  const char *obstacle = step->phase == PHASE_PREPARE ? NULL : hoist_obstacle(step);
  if (step->phase == PHASE_PREPARE)
    remark(explainer->graph, about, "%s is made once, in prepare", name);
  about.kind = REMARK_MISSED;
  if (obstacle && step->reads.count && hoist_reads_only_constants(explainer->schedule, step))
    remark(explainer->graph, about, "%s is made at each call: %s", name, obstacle);
}

void schedule_explain(Schedule *schedule) {
  Graph *graph = schedule->graph;
  Explainer explainer = {schedule,
                         graph,
                         graph->arena,
                         schedule_name_nodes(schedule),
                         NEW_ARRAY(graph->arena, Step *, graph->nodes.count),
                         NEW_ARRAY(graph->arena, double, graph->nodes.count)};
  EACH (item, schedule->steps) {
    Step *step = *item;
    EACH (read, step->reads)
      explain_read(&explainer, step, *read);
    EACH (write, step->body.writes)
      explainer.last_kernel[write->node->id] = step->is_gemm ? NULL : step;
    if (step->is_gemm && !step->body.guard)
      explain_gemm(&explainer, &step->gemm);
    if (step->body.writes.count)
      explain_fusions(&explainer, step);
    explain_epilogue(&explainer, step);
    explain_hoisting(&explainer, step);
  }
}
