// A kernel has three parts: what is the same for every row, a loop over the thread's rows, and the folds' ends.
// An amax down a tile needs an earlier loop, which becomes a piece of the first part.
#include "codegen/emit/kernel.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define FORMAT(...) arena_format(emitter->arena, __VA_ARGS__)

enum { LONGEST_INLINED_EXPRESSION = 60 };

const char *emit_type_name(DType dtype) { return dtypes[dtype].kernel_name; }

const char *emit_fold_name(const Node *fold) {
  return fold->amax ? "AMAX" : fold->op == OP_SUM ? "SUM" : fold->op == OP_MAX ? "MAX" : "MIN";
}

const char *emitter_dim(const Emitter *emitter, Dim dim) {
  return dim_text(emitter->arena, dim, &emitter->identifiers.open);
}

static const char *user_name(const Emitter *emitter, const Node *node) {
  return emitter->spec->names ? emitter->spec->names[node->id] : NULL;
}

const char *emitter_claim(Emitter *emitter, const Node *node, const char *suffix) {
  return identifiers_claim(&emitter->identifiers, user_name(emitter, node) ? user_name(emitter, node) : "t", suffix);
}

const char *emitter_parameter(Emitter *emitter, Node *node, BufferKind kind, bool written) {
  EACH (parameter, emitter->result.parameters)
    if (parameter->node == node && parameter->kind == kind)
      return parameter->name;
  const char *suffix = !written                 ? "_in"
                       : kind == BUFFER_VALUE   ? "_out"
                       : kind == BUFFER_RUNNING ? "_running"
                                                : "_partials";
  KernelParameter parameter = {node, kind, written, emitter_claim(emitter, node, suffix)};
  PUSH(emitter->arena, emitter->result.parameters, parameter);
  return parameter.name;
}

// NVRTC copies it into the PTX without escapes, and ptxas takes only ASCII.
static const char *plain_path(const Emitter *emitter) {
  char *path = FORMAT("%s", emitter->where.source->path);
  for (char *c = path; *c; c++)
    *c = isprint((unsigned char)*c) && !strchr("\"\\?", *c) ? *c : '_';
  return path;
}

static Text *at_users_line(const Emitter *emitter, Text *section) {
  if (emitter->spec->instruments.profile && emitter->spec->names && position_is_users(emitter->where))
    text_print(section, "#line %d \"%s\"\n", emitter->where.line, plain_path(emitter));
  return section;
}

Text *emitter_section(Emitter *emitter, Span span) {
  return at_users_line(emitter, span & SPAN_ROW ? &emitter->loop : &emitter->before);
}

static const char *define(Emitter *emitter, Span span, const Node *node, const char *suffix, const char *expression) {
  const char *name = emitter_claim(emitter, node, suffix);
  text_print(emitter_section(emitter, span), "auto %s = %s;\n", name, expression);
  return name;
}

static const char *offset_argument(const Emitter *emitter, Access access) {
  return access.offset ? FORMAT(", %" PRId64, access.offset) : "";
}

static const char *pitch_text(const Emitter *emitter, const Node *node, Dim width) {
  return FORMAT(emitter->spec->pad_columns[node->id] ? "padded(%s)" : "%s", emitter_dim(emitter, width));
}

// The arguments that locate a full-size access.
static const char *matrix_arguments(const Emitter *emitter, const char *pointer, const Node *node, Access access) {
  if (emitter->spec->body->layout == LAYOUT_FLAT)
    return pointer;
  return FORMAT("%s, %s%s", pointer, pitch_text(emitter, node, access.width), offset_argument(emitter, access));
}

static const char *emit_load(Emitter *emitter, const Term *term) {
  Node *node = term->node;
  const char *pointer =
      emitter_parameter(emitter, node, emitter->spec->running[node->id] ? BUFFER_RUNNING : BUFFER_VALUE, false);
  if (term->span == SPAN_SCALAR)
    return define(emitter, SPAN_SCALAR, node, "", FORMAT("block.load_scalar(%s)", pointer));
  if (term->span == SPAN_COLUMN)
    return define(emitter, SPAN_COLUMN, node, "",
                  FORMAT("block.load_per_column(%s%s)", pointer, offset_argument(emitter, term->access)));
  const char *load = term->span == SPAN_ROW
                         ? FORMAT("block.load_per_row(%s)", pointer)
                         : FORMAT("block.load(%s)", matrix_arguments(emitter, pointer, node, term->access));
  const char *name = emitter_claim(emitter, node, "");
  text_print(at_users_line(emitter, &emitter->loads), "auto %s = %s;\n", name, load);
  return FORMAT("%s[row]", name);
}

static const char *literal_text(const Emitter *emitter, const Node *node) {
  if (node->op == OP_SIZE)
    return FORMAT("float(%s)", emitter_dim(emitter, node->attributes.size));
  float value = node->attributes.literal;
  if (isfinite(value))
    return FORMAT("%sF", text_from_float(emitter->arena, value));
  return isnan(value) ? "NAN" : value < 0 ? "-INFINITY" : "INFINITY";
}

static bool needs_rounding(const Node *node) {
  if (node->dtype == DTYPE_F32 || node->dtype == DTYPE_BOOL)
    return false;
  for (int i = ops[node->op].flags & CHOOSES ? 1 : 0; i < node->operand_count; i++) {
    const Node *operand = node->operands[i];
    float literal = operand->attributes.literal;
    if (operand->op == OP_LITERAL ? dtype_round(node->dtype, literal, false) != literal : operand->op == OP_SIZE)
      return true;
  }
  return !(ops[node->op].flags & EXACT);
}

static const char *rounded(const Emitter *emitter, const Node *node, const char *expression) {
  bool loose = node->op == OP_CAST && !node->attributes.saturate;
  return FORMAT("to<%s%s>(%s)", emit_type_name(node->dtype), loose ? ", UNSATURATED" : "", expression);
}

static bool is_infix(const Term *term) {
  bool all_literals = true; // C++ would compute these itself, and warn of a division by zero.
  for (int i = 0; term->kind == TERM_COMPUTE && i < COUNT_OF(term->operands) && term->operands[i]; i++)
    all_literals &= node_is_literal(term->operands[i]->node);
  return !all_literals && *ops[term->node->op].symbol;
}

static const char *infix_operand(const Emitter *emitter, const Term *operand) {
  const char *text = emitter->values[operand->index];
  bool bare = !is_infix(operand) || needs_rounding(operand->node) || !strpbrk(text, " -");
  return bare && *text != '-' ? text : FORMAT("(%s)", text);
}

static const char *computed_expression(const Emitter *emitter, const Term *term) {
  const Node *node = term->node;
  const OpInfo *info = &ops[term->kind == TERM_COMBINE ? ops[node->op].combine : node->op];
  Text arguments = text_new(emitter->arena);
  for (int i = 0; i < COUNT_OF(term->operands) && term->operands[i]; i++)
    text_join(&arguments, ", ", emitter->values[term->operands[i]->index]);
  if (term->kind == TERM_ROW_FOLD) {
    const char *fold = FORMAT("fold_row<%s>(block, %s)", emit_fold_name(node), arguments.data);
    return node->op == OP_SUM && node->dtype != DTYPE_F32 ? rounded(emitter, node, fold) : fold;
  }
  if (node->op == OP_CAST)
    return rounded(emitter, node, arguments.data);
  const char *expression = FORMAT("%s(%s)", info->name, arguments.data);
  const Term *left = term->operands[0], *right = term->operands[1];
  if (left && is_infix(term))
    expression = right ? FORMAT("%s %s %s", infix_operand(emitter, left), info->symbol, infix_operand(emitter, right))
                       : FORMAT("%s%s", info->symbol, infix_operand(emitter, left));
  return term->kind == TERM_COMPUTE && needs_rounding(node) ? rounded(emitter, node, expression) : expression;
}

// A nameless value that is used once, where it is made, is written inside its user.
static const char *emit_term(Emitter *emitter, const Term *term) {
  if (term->kind == TERM_LOAD)
    return emit_load(emitter, term);
  if (term->kind == TERM_INDEXED_OP || term->kind == TERM_INDEXED_LOAD)
    return define(emitter, term->span, term->node, "", emit_indexed(emitter, term));
  if (term->kind == TERM_BLOCK_AMAX)
    return define(emitter, term->span, term->node, "", emit_block_amax(emitter, term));
  if (node_is_literal(term->node))
    return literal_text(emitter, term->node);
  const char *expression = computed_expression(emitter, term);
  bool named = term->kind != TERM_COMBINE && user_name(emitter, term->node);
  bool inlined = !named && emitter->uses[term->index] == 1 && term->kind != TERM_ROW_FOLD &&
                 strlen(expression) < LONGEST_INLINED_EXPRESSION;
  return inlined ? expression
                 : define(emitter, term->span, term->node, term->kind == TERM_COMBINE ? "_part" : "", expression);
}

static void emit_plain_write(Emitter *emitter, const Write *write, const char *value) {
  const char *pointer = emitter_parameter(emitter, write->node, BUFFER_VALUE, true);
  Text *out = emitter_section(emitter, write->access.span);
  if (emitter->spec->in_place && body_is_single_block(emitter->spec->body))
    text_print(out, "sync_block();\n");
  if (write->access.span == SPAN_SCALAR)
    text_print(out, "block.store_scalar(%s, %s);\n", value, pointer);
  else if (write->access.span == SPAN_COLUMN)
    text_print(out, "block.store_per_column(%s, %s%s);\n", value, pointer, offset_argument(emitter, write->access));
  else if (write->access.span == SPAN_ROW)
    text_print(out, "block.store_per_row(row, %s, %s);\n", value, pointer);
  else if (emitter->spec->pad_columns[write->node->id] && write->access.width.factor % GEMM_ALIGNMENT)
    text_print(out, "block.store_padded(row, %s, %s);\n", value, pointer);
  else
    text_print(out, "block.store(row, %s, %s);\n", value,
               matrix_arguments(emitter, pointer, write->node, write->access));
}

static const char *fold_sink(Emitter *emitter, Node *node) {
  if (!emitter->spec->running[node->id])
    return FORMAT("Partials{%s, %s}", emitter_parameter(emitter, node, BUFFER_PARTIALS, true),
                  emitter_dim(emitter, node_elements(node)));
  const char *running = emitter_parameter(emitter, node, BUFFER_RUNNING, true);
  if (!emitter->spec->needs_value[node->id])
    return FORMAT("RunningMax{%s}", running);
  return FORMAT("PublishedMax<%s>{%s, %s}", emit_type_name(node->dtype), running,
                emitter_parameter(emitter, node, BUFFER_VALUE, true));
}

// Folds and transposes collect the thread's rows, and write once it has seen them all.
static void emit_collected_write(Emitter *emitter, const Write *write, const char *value) {
  static const char *const collectors[] = {
      [SPAN_SCALAR] = "total", [SPAN_ROW] = "row_totals", [SPAN_COLUMN] = "column_totals"};
  Node *node = write->node;
  const char *collector, *destination;
  if (write->kind == WRITE_TRANSPOSED) {
    collector = FORMAT("transposed<%s>(block)", emit_type_name(node->dtype));
    destination = FORMAT("%s, %s", emitter_parameter(emitter, node, BUFFER_VALUE, true),
                         pitch_text(emitter, node, emitter->spec->body->domain.rows));
  } else {
    collector = FORMAT("%s<%s>(block)", collectors[write->access.span], emit_fold_name(node));
    destination = fold_sink(emitter, node);
  }
  const char *name = define(emitter, SPAN_SCALAR, node, "", collector);
  text_print(&emitter->loop, "%s.add(row, %s);\n", name, value);
  text_print(&emitter->after, "%s.finish(%s%s);\n", name, destination, offset_argument(emitter, write->access));
}

static void emit_write(Emitter *emitter, const Write *write, const char *value) {
  if (write->kind == WRITE_PLAIN)
    emit_plain_write(emitter, write, value);
  else if (write->kind == WRITE_BLOCK_SCALES)
    emit_block_scales_write(emitter, write, value);
  else
    emit_collected_write(emitter, write, value);
}

void emit_term_and_writes(Emitter *emitter, const Term *term) {
  const Body *body = emitter->spec->body;
  if (emitter->values[term->index])
    return;
  emitter->where = term->node->where;
  const char *value = emitter->values[term->index] = emit_term(emitter, term);
  emit_probes(emitter, term);
  if (term == body->guard) {
    text_print(&emitter->guard, "%sif (!lane(%s, 0))\n  return;\n", emitter->before.data, value);
    emitter->before = text_new(emitter->arena);
  }
  EACH (write, body->writes)
    if (write->value == term)
      emit_write(emitter, write, value);
}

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

static const char *block_declaration(const Emitter *emitter) {
  const Body *body = emitter->spec->body;
  const Geometry *g = &emitter->spec->geometry;
  const char *direction = g->backwards ? ", BACKWARDS" : "", *ragged = g->ragged ? ", RAGGED" : "";
  if (body->layout == LAYOUT_FLAT)
    return FORMAT("Flat<%d, %d%s> block(%s%s);\n", g->across, g->chunks, ragged,
                  emitter_dim(emitter, domain_elements(body->domain, SPAN_FULL)), direction);
  bool rows = body->layout == LAYOUT_ROWS;
  return FORMAT("%s<%d, %d, %d%s> block(%s, %s%s);\n", rows ? "Rows" : "Tiles", g->across, g->down,
                rows ? g->chunks : g->rows,
                g->staging_bytes || g->ragged ? FORMAT(", %d%s", g->staging_bytes, ragged) : "",
                emitter_dim(emitter, body->domain.rows), emitter_dim(emitter, body->domain.columns), direction);
}

void emit_indented(Text *out, int depth, const char *lines) {
  for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
    text_print(out, "%*s%.*s\n", 2 * depth, "", (int)(end - lines), lines);
}

static void print_signature(const Emitter *emitter, Text *out, const char *name) {
  const Geometry *geometry = &emitter->spec->geometry;
  Text parameters = text_new(emitter->arena);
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
  // Several counters' registers would otherwise leave room for only one block on a multiprocessor.
  int threads = geometry->across * geometry->down;
  bool crowded = emitter->counters > 2 && threads <= 256;
  text_print(out, "KERNEL(%d%s) %s(%s) {\n", threads, crowded ? ", 2" : "", name, parameters.data);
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
  if (emitter->loop.length) {
    emit_indented(&out, 1 + persistent, "EACH_ROW (row) {\n");
    emit_indented(&out, 2 + persistent, emitter->loop.data);
    emit_indented(&out, 1 + persistent, "}\n");
  }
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
                     .loads = text_new(arena),
                     .before = text_new(arena),
                     .loop = text_new(arena),
                     .after = text_new(arena),
                     .after_barrier = text_new(arena),
                     .values = NEW_ARRAY(arena, const char *, body->terms.count),
                     .uses = count_uses(arena, spec),
                     .kept = NEW_ARRAY(arena, bool, body->terms.count)};
  while (emit_tile_amaxes(&emitter))
    ;
  EACH (term, body->terms)
    emit_term_and_writes(&emitter, *term);
  KernelText kernel = {.text = assemble(&emitter, name), .probes = emitter.result.probes};
  for (int written = 0; written < 2; written++)
    EACH (parameter, emitter.result.parameters)
      if (parameter->written == written)
        PUSH(arena, kernel.parameters, *parameter);
  return kernel;
}
