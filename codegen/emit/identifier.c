#include "codegen/emit/identifier.h"

#include <ctype.h>
#include <string.h>

#include "ir/graph/op.h"
#include "ir/tables/dtype.h"

enum { LONGEST_IDENTIFIER = 48 };

static const char reserved[] =
    // Keywords.
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl"
    " concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default"
    " delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long"
    " mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch"
    " template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void"
    " volatile wchar_t while xor xor_eq"
    // Macros and types of the C library.
    " I complex imaginary errno linux noreturn stderr stdin stdout unix int64_t size_t"
    // What generated kernels and headers use.
    " amax_along_row amax_down_columns amax_of_tile kept store_1x128_scales store_128x128_scale prepared prepared_bytes"
    " Epilogue GemmShape Shape TiledCall gemm products bf16_product pow2_inverse pow2_quotient"
    " Expert Order PlainEpilogue Seat Strips blocks_over divide_up expert fold_partials order read_order row_of_slot "
    "seat"
    " seat_among_equals sort_by_ends sort_by_ids"
    " load_joined side ALL_EXPERTS CHOSEN_EXPERTS TilesAhead fetch_next Reading cast_counter readings watch"
    " Flat Index Partials PublishedMax Rows RunningMax Tiles Vec as_bits block boolean c call column_totals dimensions"
    " fold_row fp8c i j j0 j1 j2 j3 j4 j5 lane model padded padded_index r row row_totals saved saved_bytes sync_block "
    "sizes "
    "stream"
    " tensors to total transposed value_of element_of workspace workspace_bytes ";

static bool is_reserved(Arena *arena, const char *name) {
  DType dtype;
  bool looks_like_macro = strlen(name) > 2;
  for (const char *c = name; *c; c++)
    looks_like_macro &= !islower((unsigned char)*c);
  for (Op op = 0; op < OP_COUNT; op++)
    if (ops[op].class == CLASS_MAP && text_equal(name, ops[op].name))
      return true;
  return looks_like_macro || dtype_parse(name, &dtype) || !strncmp(name, "fp8c_", strlen("fp8c_")) ||
         !strncmp(name, "cuda", strlen("cuda")) || text_ends_with(name, "_descriptor") ||
         strstr(reserved, arena_format(arena, " %s ", name));
}

const char *identifier_from(Arena *arena, const char *name) {
  Text text = text_new(arena);
  for (const char *c = name + (strlen(name) > LONGEST_IDENTIFIER ? strlen(name) - LONGEST_IDENTIFIER : 0); *c; c++) {
    if (!text.length && isdigit((unsigned char)*c))
      text_print(&text, "v");
    if (isalnum((unsigned char)*c))
      text_append(&text, c, 1);
    else if (text.length && isalnum((unsigned char)c[1]))
      text_print(&text, "_");
  }
  return text.length ? text.data : "v";
}

const char *identifiers_claim(Identifiers *identifiers, const char *name, const char *suffix) {
  Arena *arena = identifiers->arena;
  const char *wanted = arena_format(arena, "%s%s", identifier_from(arena, name), suffix);
  return table_claim_name(&identifiers->taken, arena,
                          is_reserved(arena, wanted) ? arena_format(arena, "%s_", wanted) : wanted);
}

Identifiers identifiers_new(Arena *arena, const OpenNames *open) {
  Identifiers identifiers = {.arena = arena, .open.count = open->count};
  for (int i = 0; i < open->count; i++)
    identifiers.open.names[i] = identifiers_claim(&identifiers, open->names[i], "");
  return identifiers;
}
