#include "codegen/emit/blockwise.h"

#include <inttypes.h>

const char *emit_block_amax(const Emitter *emitter, const Term *term) {
  const char *operand = emitter->values[term->operands[0]->index];
  if (!term_spans_tile(term))
    return FORMAT("amax_along_row(block, %s)", operand);
  return FORMAT("%s(block, [&](int row) { return %s; })",
                term->node->attributes.block[1] == 1 ? "amax_down_columns" : "amax_of_tile", operand);
}

void emit_block_scales_write(Emitter *emitter, const Write *write, const char *value) {
  text_print(&emitter->loop, "%s%s(block, row, %s, %s, %s%s);\n",
             write->node->attributes.block[0] == 1 ? "store_1x128_scales" : "store_128x128_scale",
             block_scales_are_transposed(write->node) ? "<TRANSPOSED>" : "", value,
             emitter_parameter(emitter, write->node, BUFFER_VALUE, true), emitter_dim(emitter, write->access.width),
             write->access.offset ? FORMAT(", %" PRId64, write->access.offset) : "");
}
