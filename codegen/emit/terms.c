#include "codegen/emit/terms.h"

#include <math.h>
#include <string.h>

#include "codegen/emit/addresses.h"
#include "codegen/emit/blockwise.h"
#include "codegen/emit/indexed.h"
#include "codegen/emit/joined_loads.h"
#include "codegen/emit/maps.h"
#include "codegen/emit/probes.h"
#include "codegen/emit/shortcuts.h"
#include "codegen/emit/writes.h"

enum { LONGEST_INLINED_EXPRESSION = 60 };

// The variable that says which rows of memory a load takes, with its comma; or nothing, if they are the domain's own.
static const char *picked_rows(Emitter *emitter, const Term *term) {
  if (!term_picks_rows(term))
    return "";
  const char *row = emit_mapped_row(emitter, term->access, "r");
  if (term->sources[1])
    row = FORMAT("row_of_slot(%s, %s)", emitter_parameter(emitter, term->sources[1], BUFFER_VALUE, false), row);
  return FORMAT("%s, ", emit_picked_rows(emitter, term->sources[0], row));
}

static const char *emit_full_load(Emitter *emitter, const Term *term, Stored stored) {
  if (term->access.columns)
    return FORMAT("load_picked(block, %s, %s%s, %s)", emit_picked_columns(emitter, stored.holder, term->access),
                  picked_rows(emitter, term), address_of(emitter, stored),
                  address_pitch(emitter, stored.holder, term->access.width));
  const char *arguments = address_of_matrix(emitter, stored, term->access);
  if (!emitter->spec->geometry.most_blocks || !term_is_fetched(term))
    return FORMAT("block.load(%s%s)", picked_rows(emitter, term), arguments);
  int at = emitter->fetched_bytes;
  emitter->fetched_bytes += dtypes[term->node->dtype].bytes;
  text_print(&emitter->fetches, "block.fetch<%d>(%s);\n", at, arguments);
  return FORMAT("block.fetched<%d>(%s)", at, arguments);
}

// Loads stand before the loop over rows.
static const char *define_rows(Emitter *emitter, const Node *named_after, const char *load) {
  const char *name = emitter_claim(emitter, named_after, "");
  text_print(emitter_at_users_line(emitter, &emitter->loads), "auto %s = %s;\n", name, load);
  return FORMAT("%s[row]", name);
}

static const char *emit_load(Emitter *emitter, const Term *term) {
  Node *node = term->node, *holder = term->sources[0];
  Stored stored = {holder, node, .kind = emitter->spec->running[holder->id] ? BUFFER_RUNNING : BUFFER_VALUE};
  const char *pointer = address_of(emitter, stored);
  if (term->span == SPAN_SCALAR)
    return emitter_define(emitter, SPAN_SCALAR, holder, "", FORMAT("block.load_scalar(%s)", pointer));
  if (term->span == SPAN_COLUMN && term->access.columns)
    return emitter_define(
        emitter, SPAN_COLUMN, holder, "",
        FORMAT("load_picked_per_column(block, %s, %s)", emit_picked_columns(emitter, holder, term->access), pointer));
  if (term->span == SPAN_COLUMN)
    return emitter_define(emitter, SPAN_COLUMN, holder, "",
                          FORMAT("block.load_per_column(%s)", address_of_line(emitter, stored, term->access)));
  const char *load = term->span == SPAN_ROW ? FORMAT("block.load_per_row(%s%s)", picked_rows(emitter, term), pointer)
                                            : emit_full_load(emitter, term, stored);
  return define_rows(emitter, holder, load);
}

static const char *emit_product(Emitter *emitter, const Term *term) {
  int index = emitter->spec->body->products.items[0] != term;
  return emitter_define(emitter, SPAN_FULL, term->node, "", FORMAT("products[%d][row]", index));
}

static const char *literal_text(const Emitter *emitter, const Node *node) {
  if (node->op == OP_SIZE)
    return FORMAT("float(%s)", emitter_dim(emitter, node->attributes.size));
  float value = node->attributes.literal;
  if (isfinite(value))
    return FORMAT("%sF", text_from_float(emitter->arena, value));
  return isnan(value) ? "NAN" : value < 0 ? "-INFINITY" : "INFINITY";
}

static bool needs_rounding(const Node *node) {
  if (node->dtype == DTYPE_F32 || node->dtype == DTYPE_BOOL)
    return false;
  for (int i = ops[node->op].flags & CHOOSES ? 1 : 0; i < node->operand_count; i++) {
    const Node *operand = node->operands[i];
    float literal = operand->attributes.literal;
    if (operand->op == OP_LITERAL ? dtype_round(node->dtype, literal, false) != literal : operand->op == OP_SIZE)
      return true;
  }
  return !(ops[node->op].flags & EXACT);
}

static const char *rounded(const Emitter *emitter, const Node *node, const char *expression) {
  bool loose = node->op == OP_CAST && !node->attributes.saturate;
  return FORMAT("to<%s%s>(%s)", emit_type_name(node->dtype), loose ? ", UNSATURATED" : "", expression);
}

static bool is_infix(const Term *term) {
  bool all_literals = true; // C++ would compute these itself, and warn of a division by zero.
  for (int i = 0; term->kind == TERM_COMPUTE && i < COUNT_OF(term->operands) && term->operands[i]; i++)
    all_literals &= node_is_literal(term->operands[i]->node);
  return !all_literals && *ops[term->node->op].symbol;
}

static const char *infix_operand(const Emitter *emitter, const Term *operand) {
  const char *text = emitter->values[operand->index];
  bool bare = !is_infix(operand) || needs_rounding(operand->node) || !strpbrk(text, " -");
  return bare && *text != '-' ? text : FORMAT("(%s)", text);
}

static const char *computed_expression(const Emitter *emitter, const Term *term) {
  const Node *node = term->node;
  const OpInfo *info = &ops[term->kind == TERM_COMBINE ? ops[node->op].combine : node->op];
  Text arguments = text_new(emitter->arena);
  for (int i = 0; i < COUNT_OF(term->operands) && term->operands[i]; i++)
    text_join(&arguments, ", ", emitter->values[term->operands[i]->index]);
  if (term->kind == TERM_ROW_FOLD || term->kind == TERM_GROUP_FOLD) {
    const char *fold = term->kind == TERM_ROW_FOLD
                           ? FORMAT("fold_row<%s>(block, %s)", emit_fold_name(node), arguments.data)
                           : FORMAT("fold_groups<%s, %d>(block, %s)", emit_fold_name(node), access_group(term->access),
                                    arguments.data);
    return node->op == OP_SUM && node->dtype != DTYPE_F32 ? rounded(emitter, node, fold) : fold;
  }
  if (term->kind == TERM_SHORT_FOLD) // A sum starts from zero, so it is never -0.
    return rounded(emitter, node, node->op == OP_SUM ? FORMAT("add(%s, 0.0F)", arguments.data) : arguments.data);
  if (node->op == OP_CAST)
    return rounded(emitter, node, arguments.data);
  const char *expression = FORMAT("%s(%s)", info->name, arguments.data);
  const Term *left = term->operands[0], *right = term->operands[1];
  if (left && is_infix(term))
    expression = right ? FORMAT("%s %s %s", infix_operand(emitter, left), info->symbol, infix_operand(emitter, right))
                       : FORMAT("%s%s", info->symbol, infix_operand(emitter, left));
  return term->kind == TERM_COMPUTE && needs_rounding(node) ? rounded(emitter, node, expression) : expression;
}

// A nameless value that is used once, where it is made, is written inside its user.
static const char *emit_term(Emitter *emitter, const Term *term) {
  if (term->kind == TERM_LOAD)
    return emit_load(emitter, term);
  if (term->kind == TERM_PRODUCT)
    return emit_product(emitter, term);
  if (term->kind == TERM_INDEXED_OP || term->kind == TERM_INDEXED_LOAD)
    return emitter_define(emitter, term->span, term->node, "", emit_indexed(emitter, term));
  if (term->kind == TERM_BLOCK_AMAX)
    return emitter_define(emitter, term->span, term->node, "", emit_block_amax(emitter, term));
  if (term_joins_loads(term))
    return define_rows(emitter, term->node, emit_joined_load(emitter, term));
  if (term->kind == TERM_CONCAT)
    return emitter_define(emitter, term->span, term->node, "", emit_concat(emitter, term));
  if (node_is_literal(term->node))
    return literal_text(emitter, term->node);
  const char *shortcut = emit_shortcut(emitter, term),
             *expression = shortcut ? shortcut : computed_expression(emitter, term);
  bool named = term->kind != TERM_COMBINE && emitter_user_name(emitter, term->node);
  bool inlined = !named && emitter->uses[term->index] == 1 && term->kind != TERM_ROW_FOLD &&
                 term->kind != TERM_GROUP_FOLD && strlen(expression) < LONGEST_INLINED_EXPRESSION;
  return inlined
             ? expression
             : emitter_define(emitter, term->span, term->node, term->kind == TERM_COMBINE ? "_part" : "", expression);
}

void emit_term_and_writes(Emitter *emitter, const Term *term) {
  const Body *body = emitter->spec->body;
  if (emitter->values[term->index])
    return;
  emitter->where = term->node->where;
  const char *value = emitter->values[term->index] = emit_term(emitter, term);
  emit_probes(emitter, term);
  if (term == body->guard) {
    Text *scalars = body->products.count ? &emitter->prologue : &emitter->before;
    text_print(&emitter->guard, "%sif (!lane(%s, 0))\n  return;\n", scalars->data, value);
    *scalars = text_new(emitter->arena);
  }
  EACH (write, body->writes)
    if (write->value == term)
      emit_write(emitter, write, value);
}
