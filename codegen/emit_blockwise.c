// A kernel's block amaxes and block scales, against device/blockwise.cuh.
#include <inttypes.h>
#include <string.h>

#include "codegen/emit_kernel.h"

#define FORMAT(...) arena_format(emitter->arena, __VA_ARGS__)

// The lines of the loop over rows that `last` needs.
static const char *lines_for(const Emitter *emitter, const Term *last) {
  const Body *body = emitter->spec->body;
  bool *needed = NEW_ARRAY(emitter->arena, bool, body->terms.count);
  needed[last->index] = true;
  for (int index = last->index; index >= 0; index--) {
    const Term *term = body->terms.items[index];
    for (int i = 0; needed[index] && !term_spans_tile(term) && i < COUNT_OF(term->operands) && term->operands[i]; i++)
      needed[term->operands[i]->index] = true;
  }
  Text lines = text_new(emitter->arena);
  for (int index = 0; index <= last->index; index++)
    for (const char *line = emitter->loop_lines[index], *end; needed[index] && (end = strchr(line, '\n'));
         line = end + 1)
      text_print(&lines, "  %.*s\n", (int)(end - line), line);
  return lines.data;
}

const char *emit_block_amax(const Emitter *emitter, const Term *term) {
  const char *operand = emitter->values[term->operands[0]->index];
  if (!term_spans_tile(term))
    return FORMAT("amax_along_row(block, %s)", operand);
  return FORMAT("%s(block, [&](int row) {\n%s  return %s;\n})",
                term->node->attributes.block[1] == 1 ? "amax_down_columns" : "amax_of_tile",
                lines_for(emitter, term->operands[0]), operand);
}

void emit_block_scales_write(Emitter *emitter, const Write *write, const char *value) {
  text_print(&emitter->loop, "%s%s(block, row, %s, %s, %s%s);\n",
             write->node->attributes.block[0] == 1 ? "store_line_scales" : "store_tile_scale",
             block_scales_are_turned(write->node) ? "<TURNED>" : "", value,
             emitter_parameter(emitter, write->node, BUFFER_VALUE, true), emitter_dim(emitter, write->access.width),
             write->access.offset ? FORMAT(", %" PRId64, write->access.offset) : "");
}
