#include "codegen/emit/writes.h"

#include "codegen/emit/blockwise.h"

static void emit_plain_write(Emitter *emitter, const Write *write, const char *value) {
  const char *pointer = emitter_parameter(emitter, write->node, BUFFER_VALUE, true);
  Text *out = emitter_section(emitter, write->access.span);
  if (emitter->spec->in_place && body_is_single_block(emitter->spec->body))
    text_print(out, "sync_block();\n");
  if (write->access.span == SPAN_SCALAR)
    text_print(out, "block.store_scalar(%s, %s);\n", value, pointer);
  else if (write->access.span == SPAN_COLUMN)
    text_print(out, "block.store_per_column(%s, %s%s);\n", value, pointer,
               emitter_offset_argument(emitter, write->access));
  else if (write->access.span == SPAN_ROW)
    text_print(out, "block.store_per_row(row, %s, %s);\n", value, pointer);
  else if (emitter->spec->pad_columns[write->node->id] && write->access.width.factor % GEMM_ALIGNMENT)
    text_print(out, "block.store_padded(row, %s, %s);\n", value, pointer);
  else
    text_print(out, "block.store(row, %s, %s);\n", value,
               emitter_matrix_arguments(emitter, pointer, write->node, write->access));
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
                         emitter_pitch(emitter, node, emitter->spec->body->domain.rows));
  } else {
    collector = FORMAT("%s<%s>(block)", collectors[write->access.span], emit_fold_name(node));
    destination = fold_sink(emitter, node);
  }
  // A whole amax goes on from patch to patch of an epilogue. A sum must not, or its order would depend on the grid.
  bool lasts = write->kind == WRITE_FOLDED && write->access.span == SPAN_SCALAR && emitter->spec->running[node->id];
  const char *name = emitter_define(emitter, lasts ? SPAN_SCALAR : SPAN_COLUMN, node, "", collector);
  text_print(&emitter->loop, "%s.add(row, %s);\n", name, value);
  text_print(lasts ? emitter_last_section(emitter) : &emitter->after, "%s.finish(%s%s);\n", name, destination,
             emitter_offset_argument(emitter, write->access));
}

void emit_write(Emitter *emitter, const Write *write, const char *value) {
  if (write->kind == WRITE_PLAIN)
    emit_plain_write(emitter, write, value);
  else if (write->kind == WRITE_BLOCK_SCALES)
    emit_block_scales_write(emitter, write, value);
  else
    emit_collected_write(emitter, write, value);
}
