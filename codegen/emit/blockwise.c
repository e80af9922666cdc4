#include "codegen/emit/blockwise.h"

#include "codegen/emit/addresses.h"

const char *emit_block_amax(const Emitter *emitter, const Term *term) {
  const char *operand = emitter->values[term->operands[0]->index];
  if (!term_spans_tile(term))
    return FORMAT("amax_along_row(block, %s)", operand);
  return FORMAT("%s(block, [&](int row) { return %s; })",
                term->node->attributes.block[1] == 1 ? "amax_down_columns" : "amax_of_tile", operand);
}

void emit_block_scales_write(Emitter *emitter, const Write *write, const char *value) {
  const Shape *shape = &write->node->shape;
  bool by_depth = gemm_scale_layout(write->node)->order == BY_DEPTH;
  text_print(&emitter->loop, "%s%s(block, row, %s, %s, %s%s);\n",
             by_depth ? "store_1x128_scales" : "store_128x128_scale",
             block_scales_are_transposed(write->node) ? "<TRANSPOSED>" : "", value,
             address_of(emitter, stored_by(write, BUFFER_VALUE)),
             address_room(emitter, by_depth ? shape_rows(shape) : shape_columns(shape)),
             address_offset_argument(emitter, write->access));
}
