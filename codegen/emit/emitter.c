#include "codegen/emit/emitter.h"

#include <ctype.h>

#include <string.h>

Emitter emitter_new(Arena *arena, const KernelSpec *spec) {
  Emitter emitter = {.arena = arena, .spec = spec, .identifiers = identifiers_new(arena, &spec->graph->open)};
  Text *sections[] = {&emitter.column_maps, &emitter.guard,        &emitter.prologue, &emitter.fetches,
                      &emitter.loads,       &emitter.before,       &emitter.loop,     &emitter.after,
                      &emitter.finale,      &emitter.after_barrier};
  for (int i = 0; i < COUNT_OF(sections); i++)
    *sections[i] = text_new(arena);
  return emitter;
}

KernelText emitter_finish(const Emitter *emitter, const char *launch_bounds, const char *name, const char *statements) {
  KernelText kernel = {.probes = emitter->result.probes};
  Text parameters = text_new(emitter->arena);
  if (emitter->takes_gemm)
    text_print(&parameters, "IN_PLACE TiledCall gemm");
  for (int written = 0; written < 2; written++)
    EACH (parameter, emitter->result.parameters)
      if (parameter->written == written) {
        PUSH(emitter->arena, kernel.parameters, *parameter);
        text_join(&parameters, ", ",
                  FORMAT("%s%s *%s", written ? "" : "const ",
                         emit_type_name(parameter->kind == BUFFER_VALUE ? parameter->node->dtype : DTYPE_F32),
                         parameter->name));
      }
  if (kernel.probes.count)
    text_join(&parameters, ", ", "Reading *readings");
  for (int i = 0; i < emitter->identifiers.open.count; i++)
    text_join(&parameters, ", ", FORMAT("Index %s", emitter->identifiers.open.names[i]));
  kernel.text = FORMAT("KERNEL(%s) %s(%s) {\n%s}\n", launch_bounds, name, parameters.data, statements);
  return kernel;
}

const char *emit_type_name(DType dtype) { return dtypes[dtype].kernel_name; }

const char *emit_fold_name(const Node *fold) {
  return fold->amax ? "AMAX" : fold->op == OP_SUM ? "SUM" : fold->op == OP_MAX ? "MAX" : "MIN";
}

const char *emitter_dim(const Emitter *emitter, Dim dim) {
  static const Routing as_printed = {.name = "expert.rows"};
  dim.routing = dim.routing ? &as_printed : NULL;
  return dim_text(emitter->arena, dim, &emitter->identifiers.open);
}

const char *emitter_factor(const Emitter *emitter, Dim dim) {
  const char *text = emitter_dim(emitter, dim);
  return strchr(text, '*') ? FORMAT("(%s)", text) : text;
}

// Experts' scalars differ from tile to tile.
bool emitter_has_prologue(const Emitter *emitter) {
  return emitter->spec->body->products.count && !emitter->spec->body->experts;
}

const char *emitter_user_name(const Emitter *emitter, const Node *node) {
  return emitter->spec->names ? emitter->spec->names[node->id] : NULL;
}

const char *emitter_claim(Emitter *emitter, const Node *node, const char *suffix) {
  return identifiers_claim(&emitter->identifiers,
                           emitter_user_name(emitter, node) ? emitter_user_name(emitter, node) : "t", suffix);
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

Text *emitter_at_users_line(const Emitter *emitter, Text *section) {
  if (emitter->spec->instruments.profile && emitter->spec->names && position_is_users(emitter->where))
    text_print(section, "#line %d \"%s\"\n", emitter->where.line, plain_path(emitter));
  return section;
}

Text *emitter_section(Emitter *emitter, Span span) {
  bool is_once = span == SPAN_SCALAR && emitter_has_prologue(emitter);
  return emitter_at_users_line(emitter, span & SPAN_ROW ? &emitter->loop
                                        : is_once       ? &emitter->prologue
                                                        : &emitter->before);
}

Text *emitter_last_section(Emitter *emitter) {
  return emitter_has_prologue(emitter) ? &emitter->finale : &emitter->after;
}

const char *emitter_define(Emitter *emitter, Span span, const Node *node, const char *suffix, const char *expression) {
  const char *name = emitter_claim(emitter, node, suffix);
  text_print(emitter_section(emitter, span), "auto %s = %s;\n", name, expression);
  return name;
}

void emit_indented(Text *out, int depth, const char *lines) {
  for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
    text_print(out, "%*s%.*s\n", 2 * depth, "", (int)(end - lines), lines);
}
