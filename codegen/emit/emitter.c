#include "codegen/emit/emitter.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

const char *emit_type_name(DType dtype) { return dtypes[dtype].kernel_name; }

const char *emit_fold_name(const Node *fold) {
  return fold->amax ? "AMAX" : fold->op == OP_SUM ? "SUM" : fold->op == OP_MAX ? "MAX" : "MIN";
}

const char *emitter_dim(const Emitter *emitter, Dim dim) {
  return dim_text(emitter->arena, dim, &emitter->identifiers.open);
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
  bool is_once = span == SPAN_SCALAR && emitter->spec->body->products.count;
  return emitter_at_users_line(emitter, span & SPAN_ROW ? &emitter->loop
                                        : is_once       ? &emitter->prologue
                                                        : &emitter->before);
}

Text *emitter_last_section(Emitter *emitter) {
  return emitter->spec->body->products.count ? &emitter->finale : &emitter->after;
}

const char *emitter_define(Emitter *emitter, Span span, const Node *node, const char *suffix, const char *expression) {
  const char *name = emitter_claim(emitter, node, suffix);
  text_print(emitter_section(emitter, span), "auto %s = %s;\n", name, expression);
  return name;
}

const char *emitter_offset_argument(const Emitter *emitter, Access access) {
  return access.offset ? FORMAT(", %" PRId64, access.offset) : "";
}

const char *emitter_pitch(const Emitter *emitter, const Node *node, Dim width) {
  return FORMAT(emitter->spec->pad_columns[node->id] ? "padded(%s)" : "%s", emitter_dim(emitter, width));
}

// The arguments that locate a full-size access.
const char *emitter_matrix_arguments(const Emitter *emitter, const char *pointer, const Node *node, Access access) {
  if (emitter->spec->body->layout == LAYOUT_FLAT)
    return pointer;
  return FORMAT("%s, %s%s", pointer, emitter_pitch(emitter, node, access.width),
                emitter_offset_argument(emitter, access));
}

void emit_indented(Text *out, int depth, const char *lines) {
  for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
    text_print(out, "%*s%.*s\n", 2 * depth, "", (int)(end - lines), lines);
}
