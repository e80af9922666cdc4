#include "codegen/emit/addresses.h"

#include <inttypes.h>

Stored stored_by(const Write *write, BufferKind kind) { return (Stored){write->node, write->node, kind, true}; }

static Dim for_one_row(Dim dim) { return (Dim){dim.factor, .powers = dim.powers}; }

static const char *times(const Emitter *emitter, const char *count, Dim size) {
  return dim_is(size, 1) ? count : FORMAT("%s * %s", count, emitter_dim(emitter, size));
}

// See device/blockwise.cuh for the two layouts.
static const char *earlier_scales(const Emitter *emitter, const Node *scales) {
  const ScaleLayout *layout = gemm_scale_layout(scales);
  Dim rows = shape_rows(&scales->shape), depth = shape_columns(&scales->shape);
  if (rows.routing)
    return "expert.start()";
  const char *lines = FORMAT("divide_up(%s, BLOCK)", emitter_dim(emitter, layout->order == BY_ROWS ? rows : depth));
  if (layout->order == BY_DEPTH)
    return depth.routing ? FORMAT("expert.start() / BLOCK * padded(%s)", emitter_dim(emitter, rows))
                         : FORMAT("expert.index * %s * padded(%s)", lines, emitter_dim(emitter, rows));
  return depth.routing ? "expert.start() / BLOCK"
                       : FORMAT("expert.index * %1$s * divide_up(%2$s, %3$d * BLOCK) * %3$d", lines,
                                emitter_dim(emitter, depth), layout->padding);
}

// How many elements come before the expert's part; NULL if the node has no parts. An expert's rows that a GEMM sums
// over lie beside those of the others. Any other part is all in one piece.
static const char *earlier_elements(const Emitter *emitter, Stored stored) {
  if (!stored.viewer->experts)
    return NULL;
  if (stored.holder->op == OP_BLOCK_SCALES)
    return earlier_scales(emitter, stored.holder);
  Dim elements = node_elements(stored.viewer), columns = shape_columns(&stored.holder->shape), rows;
  const char *count = elements.routing ? "expert.start()" : "expert.index";
  if (!emitter->spec->pad_columns[stored.holder->id] || !dim_divide(elements, columns, &rows))
    return times(emitter, count, for_one_row(elements));
  return columns.routing ? count
                         : FORMAT("%s * %s", times(emitter, count, for_one_row(rows)),
                                  address_pitch(emitter, stored.holder, columns));
}

static const char *parameter_of(Emitter *emitter, Stored stored) {
  return emitter_parameter(emitter, stored.holder, stored.kind, stored.written);
}

const char *address_of(Emitter *emitter, Stored stored) {
  const char *earlier = earlier_elements(emitter, stored), *parameter = parameter_of(emitter, stored);
  return earlier ? FORMAT("%s + %s", parameter, earlier) : parameter;
}

// An expert's line may be misaligned, which the library learns from the offset.
const char *address_of_line(Emitter *emitter, Stored stored, Access access) {
  const char *earlier = earlier_elements(emitter, stored), *parameter = parameter_of(emitter, stored);
  if (!earlier)
    return FORMAT("%s%s", parameter, address_offset_argument(emitter, access));
  return access.offset ? FORMAT("%s, %s + %" PRId64, parameter, earlier, access.offset)
                       : FORMAT("%s, %s", parameter, earlier);
}

const char *address_of_matrix(Emitter *emitter, Stored stored, Access access) {
  if (emitter->spec->body->layout != LAYOUT_FLAT)
    return FORMAT("%s, %s%s", address_of(emitter, stored), address_pitch(emitter, stored.holder, access.width),
                  address_offset_argument(emitter, access));
  const char *earlier = earlier_elements(emitter, stored), *parameter = parameter_of(emitter, stored);
  return earlier ? FORMAT("%s, 0, %s", parameter, earlier) : parameter;
}

const char *address_offset_argument(const Emitter *emitter, Access access) {
  return access.offset ? FORMAT(", %" PRId64, access.offset) : "";
}

const char *address_room(const Emitter *emitter, Dim dim) {
  return dim.routing ? times(emitter, "expert.capacity", for_one_row(dim)) : emitter_dim(emitter, dim);
}

const char *address_pitch(const Emitter *emitter, const Node *holder, Dim width) {
  return emitter->spec->pad_columns[holder->id] ? FORMAT("padded(%s)", address_room(emitter, width))
                                                : emitter_dim(emitter, width);
}

const char *address_slot(const Emitter *emitter, const char *row) {
  return FORMAT(emitter->spec->body->route->op == OP_ROUTE ? "expert.slot(%s)" : "(expert.first + %s)", row);
}
