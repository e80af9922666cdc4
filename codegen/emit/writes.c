#include "codegen/emit/writes.h"

#include "codegen/emit/addresses.h"
#include "codegen/emit/blockwise.h"
#include "codegen/emit/experts.h"

static void emit_plain_write(Emitter *emitter, const Write *write, const char *value) {
  Stored stored = stored_by(write, BUFFER_VALUE);
  const char *pointer = address_of(emitter, stored);
  Dim width = write->access.width;
  Text *out = emitter_section(emitter, write->access.span);
  if (emitter->spec->in_place && body_is_single_block(emitter->spec->body))
    text_print(out, "sync_block();\n");
  if (write->access.span == SPAN_SCALAR)
    text_print(out, "block.store_scalar(%s, %s);\n", value, pointer);
  else if (write->access.span == SPAN_COLUMN)
    text_print(out, "block.store_per_column(%s, %s);\n", value, address_of_line(emitter, stored, write->access));
  else if (write->access.span == SPAN_ROW)
    text_print(out, "block.store_per_row(row, %s, %s);\n", value, pointer);
  else if (write->access.columns)
    text_print(out, "block.store_per_group<%d>(row, %s, %s);\n", access_group(write->access), value,
               address_of_matrix(emitter, stored, write->access));
  else if (emitter->spec->pad_columns[write->node->id] && width.routing)
    text_print(out, "block.store_padded(row, %s, %s, %s, expert.padded_rows());\n", value, pointer,
               address_pitch(emitter, write->node, width));
  else if (emitter->spec->pad_columns[write->node->id] && width.factor % GEMM_ALIGNMENT)
    text_print(out, "block.store_padded(row, %s, %s);\n", value, pointer);
  else
    text_print(out, "block.store(row, %s, %s);\n", value, address_of_matrix(emitter, stored, write->access));
}

static const char *fold_sink(Emitter *emitter, const Write *write) {
  Node *node = write->node;
  if (!emitter->spec->running[node->id])
    return FORMAT("Partials{%s, %s}",
                  node->experts ? emit_partials_address(emitter, write, true)
                                : emitter_parameter(emitter, node, BUFFER_PARTIALS, true),
                  emitter_dim(emitter, write_regroups_columns(write) ? write->access.width : node_elements(node)));
  const char *running = address_of(emitter, stored_by(write, BUFFER_RUNNING));
  if (!emitter->spec->needs_value[node->id])
    return FORMAT("RunningMax{%s}", running);
  return FORMAT("PublishedMax<%s>{%s, %s}", emit_type_name(node->dtype), running,
                address_of(emitter, stored_by(write, BUFFER_VALUE)));
}

// With no batches there is still a block, for the results that all of them share. It has no results of its own.
static const char *unless_no_batch(Emitter *emitter, const Write *write) {
  Dim batches = emitter->spec->body->batches, results = node_elements(write->node);
  bool may_be_empty = batches.factor && !dim_is_fixed(batches) && !dim_is_fixed(results);
  return may_be_empty && write_regroups_columns(write) ? FORMAT("if (%s > 0) ", emitter_dim(emitter, batches)) : "";
}

// Folds and transposes collect the thread's rows, and write once it has seen them all.
static void emit_collected_write(Emitter *emitter, const Write *write, const char *value) {
  static const char *const collectors[] = {
      [SPAN_SCALAR] = "total", [SPAN_ROW] = "row_totals", [SPAN_COLUMN] = "column_totals"};
  Node *node = write->node;
  Dim rows = emitter->spec->body->domain.rows;
  bool among_others = rows.routing && emitter->spec->pad_columns[node->id];
  const char *collector, *destination;
  if (write->kind == WRITE_TRANSPOSED) {
    collector = FORMAT("transposed<%s>(block)", emit_type_name(node->dtype));
    destination = FORMAT("%s, %s%s", address_of(emitter, stored_by(write, BUFFER_VALUE)),
                         address_pitch(emitter, node, rows), among_others ? ", expert.padded_rows()" : "");
  } else {
    collector = FORMAT("%s<%s>(block)", collectors[write->access.span], emit_fold_name(node));
    destination = fold_sink(emitter, write);
  }
  // A whole amax goes on from patch to patch of an epilogue. A sum must not, or its order would depend on the grid.
  bool lasts = write->kind == WRITE_FOLDED && write->access.span == SPAN_SCALAR && emitter->spec->running[node->id];
  const char *name = emitter_define(emitter, lasts ? SPAN_SCALAR : SPAN_COLUMN, node, "", collector);
  text_print(&emitter->loop, "%s.add(row, %s);\n", name, value);
  text_print(lasts ? emitter_last_section(emitter) : &emitter->after, "%s%s.finish%s(%s%s);\n",
             unless_no_batch(emitter, write), name, among_others ? "_padded" : "", destination,
             address_offset_argument(emitter, write->access));
}

void emit_write(Emitter *emitter, const Write *write, const char *value) {
  if (write->kind == WRITE_PLAIN)
    emit_plain_write(emitter, write, value);
  else if (write->kind == WRITE_BLOCK_SCALES)
    emit_block_scales_write(emitter, write, value);
  else
    emit_collected_write(emitter, write, value);
}
