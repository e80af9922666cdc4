#include "codegen/emit/kernel.h"

#include "codegen/emit/early_loops.h"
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
  return FORMAT("using Shape = GemmShape<%s, %s, %s, %s, %s, %d, %d, %d, %d>;\n",
                emit_type_name(result->operands[GEMM_A]->dtype), emit_type_name(result->operands[GEMM_B]->dtype),
                emit_type_name(result->dtype), scale_formats[gemm.scales].constant,
                result->attributes.fast_accum ? "FAST" : "SLOW", body->products.count, g->tiling.width, g->stages,
                g->tiling.helpers);
}

static const char *block_declaration(const Emitter *emitter) {
  const Body *body = emitter->spec->body;
  const Geometry *g = &emitter->spec->geometry;
  const char *direction = g->backwards ? ", BACKWARDS" : "", *ragged = g->ragged ? ", RAGGED" : "";
  if (body->layout == LAYOUT_FLAT)
    return FORMAT("Flat<%d, %d%s> block(%s%s);\n", g->across, g->chunks, ragged,
                  emitter_dim(emitter, domain_elements(body->domain, SPAN_FULL)), direction);
  bool rows = body->layout == LAYOUT_ROWS, gemm = body->products.count;
  return FORMAT("%s%d, %d, %d%s> block(%s%s, %s%s);\n",
                gemm             ? "Epilogue<Shape, "
                : rows           ? "Rows<"
                : g->most_blocks ? "TilesAhead<"
                                 : "Tiles<",
                g->across, g->down, rows ? g->chunks : g->rows,
                g->staging_bytes || g->ragged ? FORMAT(", %d%s", g->staging_bytes, ragged) : "", gemm ? "gemm, " : "",
                emitter_dim(emitter, body->domain.rows), emitter_dim(emitter, body->domain.columns), direction);
}

static void print_signature(const Emitter *emitter, Text *out, const char *name) {
  const Geometry *geometry = &emitter->spec->geometry;
  Text parameters = text_new(emitter->arena);
  bool is_gemm = emitter->spec->body->products.count;
  if (is_gemm)
    text_print(&parameters, "IN_PLACE TiledCall gemm");
  for (int written = 0; written < 2; written++)
    EACH (parameter, emitter->result.parameters)
      if (parameter->written == written)
        text_join(&parameters, ", ",
                  FORMAT("%s%s *%s", written ? "" : "const ",
                         emit_type_name(parameter->kind == BUFFER_VALUE ? parameter->node->dtype : DTYPE_F32),
                         parameter->name));
  if (emitter->result.probes.count)
    text_join(&parameters, ", ", "Reading *readings");
  for (int i = 0; i < emitter->identifiers.open.count; i++)
    text_join(&parameters, ", ", FORMAT("Index %s", emitter->identifiers.open.names[i]));
  // The registers of several counters or transposes would otherwise leave room for only one block on a multiprocessor.
  int threads = geometry_threads(geometry);
  bool crowded = (emitter->counters > 2 || body_count_writes(emitter->spec->body, WRITE_TRANSPOSED, SPAN_FULL) > 2) &&
                 threads <= 256;
  text_print(out, "KERNEL(%d%s) %s(%s) {\n", threads, is_gemm ? ", 1" : crowded ? ", 2" : "", name, parameters.data);
}

static void print_loop(const Emitter *emitter, Text *out, int depth) {
  if (!emitter->loop.length)
    return;
  emit_indented(out, depth, "EACH_ROW (row) {\n");
  emit_indented(out, depth + 1, emitter->loop.data);
  emit_indented(out, depth, "}\n");
}

static const char *assemble_gemm(const Emitter *emitter, const char *name) {
  Text out = text_new(emitter->arena);
  print_signature(emitter, &out, name);
  emit_indented(&out, 1, shape_declaration(emitter));
  emit_indented(&out, 1, block_declaration(emitter));
  emit_indented(&out, 1, emitter->guard.data);
  emit_indented(&out, 1, "if (block.runs_main_loop())\n  return;\n");
  emit_indented(&out, 1, emitter->prologue.data);
  emit_indented(&out, 1, "while (block.next_tile()) {\n  while (block.next_patch()) {\n");
  emit_indented(&out, 3, emitter->loads.data);
  emit_indented(&out, 3, "auto products = block.load_products();\n");
  emit_indented(&out, 3, emitter->before.data);
  print_loop(emitter, &out, 3);
  emit_indented(&out, 3, emitter->after.data);
  emit_indented(&out, 1, "  }\n}\n");
  emit_indented(&out, 1, emitter->finale.data);
  emit_indented(&out, 1, emitter->after_barrier.data);
  text_print(&out, "}\n");
  return out.data;
}

static const char *assemble_looking_ahead(const Emitter *emitter, const char *name) {
  Text out = text_new(emitter->arena);
  print_signature(emitter, &out, name);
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
  text_print(&out, "  }\n}\n");
  return out.data;
}

// Loads go first, so that they are in flight while the scales are worked out.
static const char *assemble(const Emitter *emitter, const char *name) {
  bool persistent = emitter->spec->geometry.persistent;
  Text out = text_new(emitter->arena);
  print_signature(emitter, &out, name);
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
  text_print(&out, "}\n");
  return out.data;
}

KernelText emit_kernel(Arena *arena, const KernelSpec *spec, const char *name) {
  const Body *body = spec->body;
  Emitter emitter = {.arena = arena,
                     .spec = spec,
                     .identifiers = identifiers_new(arena, &spec->graph->open),
                     .guard = text_new(arena),
                     .prologue = text_new(arena),
                     .fetches = text_new(arena),
                     .loads = text_new(arena),
                     .before = text_new(arena),
                     .loop = text_new(arena),
                     .after = text_new(arena),
                     .finale = text_new(arena),
                     .after_barrier = text_new(arena),
                     .values = NEW_ARRAY(arena, const char *, body->terms.count),
                     .uses = count_uses(arena, spec),
                     .kept = NEW_ARRAY(arena, bool, body->terms.count)};
  emit_early_loops(&emitter);
  EACH (term, body->terms)
    emit_term_and_writes(&emitter, *term);
  KernelText kernel = {.text = (body->products.count         ? assemble_gemm
                                : spec->geometry.most_blocks ? assemble_looking_ahead
                                                             : assemble)(&emitter, name),
                       .probes = emitter.result.probes};
  for (int written = 0; written < 2; written++)
    EACH (parameter, emitter.result.parameters)
      if (parameter->written == written)
        PUSH(arena, kernel.parameters, *parameter);
  return kernel;
}
