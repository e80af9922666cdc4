#include "codegen/emit/maps.h"

#include <inttypes.h>

#include "codegen/emit/addresses.h"

// With `whole_windows`, the index is where a window starts, and lanes within it are not this expression's business.
static const char *mapped(const Emitter *emitter, const AxisMap *map, const char *index, bool whole_windows) {
  if (!map)
    return index;
  index = mapped(emitter, map->earlier, index, whole_windows);
  const char *inner = emitter_factor(emitter, map->inner), *from = emitter_factor(emitter, map->from),
             *to = emitter_dim(emitter, map->to);
  if (whole_windows && map->is_within_chunk)
    return FORMAT("shifted(%s, %s, %s, %s, 0)", index, inner, from, to);
  if (map->kind != MAP_REPEATS)
    return FORMAT("%s(%s, %s, %s, %s, %s)", map->kind == MAP_CLIPS ? "clipped" : "shifted", index, inner, from, to,
                  emitter_dim(emitter, map->start));
  if (axis_maps_have(map->earlier, MAP_CLIPS) || (!map->is_outermost && !dim_is(map->inner, 1)))
    return FORMAT("repeated(%s, %s, %s)", index, inner, from);
  return map->is_outermost ? FORMAT("%s %% %s", index, inner) : FORMAT("%s / %s", index, from);
}

const char *emit_mapped_row(const Emitter *emitter, Access access, const char *row) {
  if (access.gathered)
    row = address_slot(emitter, row);
  // A slot is unsigned, which divides fastest. But these maps need -1, and may lead to rows past 2^32.
  if (access.gathered && (axis_maps_have(access.rows, MAP_CLIPS) || axis_maps_have(access.rows, MAP_SHIFTS)))
    row = FORMAT("Index(%s)", row);
  return mapped(emitter, access.rows, row, false);
}

static const char *mapped_column(const Emitter *emitter, Access access, bool whole_windows) {
  return mapped(emitter, access.columns, access.offset ? FORMAT("(c + %" PRId64 ")", access.offset) : "c",
                whole_windows);
}

const char *emit_flat_index(const Emitter *emitter, Access access) {
  const char *row = emit_mapped_row(emitter, access, "r"), *column = mapped_column(emitter, access, false);
  if (access.span != SPAN_FULL)
    return access.span == SPAN_ROW ? row : access.span == SPAN_COLUMN ? column : "0";
  return FORMAT(access_is_mapped(access) ? "flat_index(%s, %s, %s)" : "%s * %s + %s", row,
                emitter_factor(emitter, access.width), column);
}

// Equal maps share a variable.
static const char *define(Emitter *emitter, Text *section, const Node *named_after, const char *suffix,
                          const char *value) {
  const char *name = table_find(&emitter->picked, value);
  if (!name) {
    table_put(&emitter->picked, emitter->arena, value, name = emitter_claim(emitter, named_after, suffix));
    text_print(section, "auto %s = %s;\n", name, value);
  }
  return name;
}

const char *emit_picked_rows(Emitter *emitter, const Node *named_after, const char *row) {
  return define(emitter, &emitter->loads, named_after, "_picked",
                FORMAT("block.rows_picked_by([&](Index r) { return %s; })", row));
}

// Dividing 32-bit numbers is several times as fast.
static bool fits_int(const AxisMap *map, Dim width) {
  Dim before;
  return dim_is_fixed(width) && width.factor <= INT32_MAX &&
         (!map || (dim_divide(dim_multiply(width, map->from), map->to, &before) && fits_int(map->earlier, before)));
}

const char *emit_picked_columns(Emitter *emitter, const Node *named_after, Access access) {
  Window window = access.columns->window;
  Text lanes = text_new(emitter->arena);
  for (int i = 0; i < CHUNK; i++)
    text_print(&lanes, ", %d", window.lanes[i]);
  const char *picker = !window.size                    ? "lanes_picked_by"
                       : window_is_whole_chunk(window) ? "chunks_picked_by"
                                                       : FORMAT("windows_picked_by<%d%s>", window.size, lanes.data);
  return define(emitter, &emitter->column_maps, named_after, "_columns",
                FORMAT("%s([&](%s c) { return %s; })", picker, fits_int(access.columns, access.width) ? "int" : "Index",
                       mapped_column(emitter, access, window.size)));
}

const char *emit_concat(Emitter *emitter, const Term *term) {
  if (!term->operands[1])
    return emitter->values[term->operands[0]->index];
  const char *type = emit_type_name(term->node->dtype), *first = emitter->values[term->operands[0]->index],
             *second = emitter->values[term->operands[1]->index];
  if (term->first_side->columns != term->access.columns)
    return FORMAT("either<%s>(block, %s, %s, %s)", type, emit_picked_columns(emitter, term->node, *term->first_side),
                  first, second);
  const char *rows = emit_picked_rows(emitter, term->node, emit_mapped_row(emitter, *term->first_side, "r"));
  return FORMAT("either<%s>(%s[row] >= 0, %s, %s)", type, rows, first, second);
}
