#include "codegen/emit/kernel.h"

#include "codegen/emit/early_loops.h"
#include "codegen/emit/experts.h"
#include "codegen/emit/joined_loads.h"
#include "codegen/emit/probes.h"
#include "codegen/emit/terms.h"

// A value that would cross into the loop counts twice, so that it is not computed again for each row.
static int *count_uses(Arena *arena, const KernelSpec *spec) {
  const Body *body = spec->body;
  int *uses = NEW_ARRAY(arena, int, body->terms.count);
  count_probe_uses(spec, uses);
  EACH (term, body->terms)
    for (int i = 0; i < COUNT_OF((*term)->operands) && (*term)->operands[i]; i++)
      uses[(*term)->operands[i]->index] += (*term)->span & ~(*term)->operands[i]->span & SPAN_ROW ? 2 : 1;
  if (body->guard)
    uses[body->guard->index]++;
  EACH (write, body->writes)
    uses[write->value->index] += write->value->span & SPAN_ROW ? 1 : 2;
  return uses;
}

static const char *shape_declaration(const Emitter *emitter) {
  const Body *body = emitter->spec->body;
  const Geometry *g = &emitter->spec->geometry;
  Gemm gemm = gemm_describe(body->products.items[0]->node);
  const Node *result = gemm.result;
  return FORMAT("using Shape = GemmShape<%s, %s, %s, %s, %s, %d, %d, %d, %d%s>;\n",
                emit_type_name(result->operands[GEMM_A]->dtype), emit_type_name(result->operands[GEMM_B]->dtype),
                emit_type_name(result->dtype), scale_formats[gemm.scales].constant, gemm.fast_accum ? "FAST" : "SLOW",
                body->products.count, g->tiling.width, g->stages, g->tiling.helpers,
                gemm.rows.routing    ? ", GROUPED_ROWS"
                : gemm.inner.routing ? ", GROUPED_INNER"
                                     : "");
}

static const char *block_type(const Emitter *emitter) {
  const Body *body = emitter->spec->body;
  const Geometry *g = &emitter->spec->geometry;
  const char *ragged = g->ragged ? ", RAGGED" : "";
  if (body->layout == LAYOUT_FLAT)
    return FORMAT("Flat<%d, %d%s>", g->across, g->chunks, ragged);
  const char *start = body->layout == LAYOUT_ROWS ? "Rows<" : g->most_blocks ? "TilesAhead<" : "Tiles<";
  if (body->products.count) {
    Gemm gemm = gemm_describe(body->products.items[0]->node);
    start = tiling_has_main_loop(&gemm) ? "Epilogue<Shape, " : "PlainEpilogue<Shape, ";
  }
  return FORMAT("%s%d, %d, %d%s>", start, g->across, g->down, body->layout == LAYOUT_ROWS ? g->chunks : g->rows,
                g->staging_bytes || g->ragged ? FORMAT(", %d%s", g->staging_bytes, ragged) : "");
}

static const char *block_arguments(const Emitter *emitter) {
  const Body *body = emitter->spec->body;
  const char *rows = emitter_dim(emitter, body->domain.rows), *columns = emitter_dim(emitter, body->domain.columns);
  if (body->products.count) // Each tile brings its own expert's rows.
    return body->domain.rows.routing ? FORMAT("gemm, 0, %s, %s", columns, emit_strips(emitter))
                                     : FORMAT("gemm, %s, %s", rows, columns);
  if (body->batches.factor)
    rows = FORMAT("%s, %s", emitter_dim(emitter, body->batches), emitter_dim(emitter, body_rows_in_a_batch(body)));
  const char *place = body->experts ? ", seat" : emitter->spec->geometry.backwards ? ", BACKWARDS" : "";
  return body->layout == LAYOUT_FLAT
             ? FORMAT("%s%s", emitter_dim(emitter, domain_elements(body->domain, SPAN_FULL)), place)
             : FORMAT("%s, %s%s", rows, columns, place);
}

static const char *block_declaration(const Emitter *emitter) {
  return FORMAT(emitter->spec->body->batches.factor ? "InBatches<%s> block(%s);\n%s" : "%s block(%s);\n%s",
                block_type(emitter), block_arguments(emitter), emitter->column_maps.data);
}

// The registers of several counters or transposes would otherwise leave room for only one block on a multiprocessor.
static const char *launch_bounds(const Emitter *emitter) {
  int threads = geometry_threads(&emitter->spec->geometry);
  bool crowded = (emitter->counters > 2 || body_count_writes(emitter->spec->body, WRITE_TRANSPOSED, SPAN_FULL) > 2) &&
                 threads <= 256;
  return FORMAT("%d%s", threads, emitter->takes_gemm ? ", 1" : crowded ? ", 2" : "");
}

static void print_loop(const Emitter *emitter, Text *out, int depth) {
  if (!emitter->loop.length)
    return;
  emit_indented(out, depth, "EACH_ROW (row) {\n");
  emit_indented(out, depth + 1, emitter->loop.data);
  emit_indented(out, depth, "}\n");
}

static const char *assemble_gemm(const Emitter *emitter) {
  bool is_grouped = emitter->spec->body->experts;
  Text out = text_new(emitter->arena);

  emit_indented(&out, 1, shape_declaration(emitter));
  emit_indented(&out, 1, block_declaration(emitter));
  emit_indented(&out, 1, emitter->guard.data);
  emit_indented(&out, 1, "if (block.runs_main_loop())\n  return;\n");
  emit_indented(&out, 1, emitter->prologue.data);
  emit_indented(&out, 1, "while (block.next_tile()) {\n");
  emit_indented(&out, 2, is_grouped ? "const Expert &expert = block.expert;\n" : "");
  emit_indented(&out, 2, "while (block.next_patch()) {\n");
  emit_indented(&out, 3, emitter->loads.data);
  emit_indented(&out, 3, "auto products = block.load_products();\n");
  emit_indented(&out, 3, emitter->before.data);
  print_loop(emitter, &out, 3);
  emit_indented(&out, 3, emitter->after.data);
  emit_indented(&out, 3, is_grouped ? emitter->after_barrier.data : "");
  emit_indented(&out, 1, "  }\n}\n");
  emit_indented(&out, 1, emitter->finale.data);
  emit_indented(&out, 1, is_grouped ? "" : emitter->after_barrier.data);
  return out.data;
}

static const char *assemble_looking_ahead(const Emitter *emitter) {
  Text out = text_new(emitter->arena);
  emit_indented(&out, 1, block_declaration(emitter));
  emit_indented(&out, 1, "auto fetch_next = [&] {\n");
  emit_indented(&out, 2, emitter->fetches.data);
  emit_indented(&out, 1, "};\nfetch_next();\nwhile (block.advance()) {\n");
  emit_indented(&out, 2, emitter->loads.data);
  emit_indented(&out, 2, emitter->before.data);
  print_loop(emitter, &out, 2);
  emit_indented(&out, 2, emitter->after.data);
  emit_indented(&out, 2, emitter->after_barrier.length ? "sync_block();\n" : "");
  emit_indented(&out, 2, emitter->after_barrier.data);
  text_print(&out, "  }\n");
  return out.data;
}

// Loads go first, so that they are in flight while the scales are worked out.
static const char *assemble(Emitter *emitter) {
  bool persistent = emitter->spec->geometry.persistent;
  Text out = text_new(emitter->arena);
  emit_indented(&out, 1, emitter->spec->body->experts ? emit_seating(emitter) : "");

  emit_indented(&out, 1, block_declaration(emitter));
  emit_indented(&out, 1, emitter->guard.data);
  emit_indented(&out, 1, persistent ? emitter->before.data : emitter->loads.data);
  emit_indented(&out, 1, persistent ? "do {\n" : emitter->before.data);
  emit_indented(&out, 2, persistent ? emitter->loads.data : "");
  print_loop(emitter, &out, 1 + persistent);
  emit_indented(&out, 1, persistent ? "} while (block.advance());\n" : "");
  emit_indented(&out, 1, emitter->after.data);
  emit_indented(&out, 1, emitter->after_barrier.length ? "sync_block();\n" : "");
  emit_indented(&out, 1, emitter->after_barrier.data);
  return out.data;
}

KernelText emit_kernel(Arena *arena, const KernelSpec *spec, const char *name) {
  const Body *body = spec->body;
  if (body_is_route(body))
    return emit_sort(arena, spec, name);
  Emitter emitter = emitter_new(arena, spec);
  emitter.takes_gemm = body->products.count;
  emitter.values = NEW_ARRAY(arena, const char *, body->terms.count);
  emitter.uses = count_uses(arena, spec);
  emitter.kept = NEW_ARRAY(arena, bool, body->terms.count);
  skip_joined_sides(&emitter);
  emit_early_loops(&emitter);
  EACH (term, body->terms)
    emit_term_and_writes(&emitter, *term);
  const char *statements = body->products.count         ? assemble_gemm(&emitter)
                           : spec->geometry.most_blocks ? assemble_looking_ahead(&emitter)
                                                        : assemble(&emitter);
  return emitter_finish(&emitter, launch_bounds(&emitter), name, statements);
}
