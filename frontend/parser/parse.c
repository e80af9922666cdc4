#include "frontend/parser/parse.h"

#include <string.h>

#include "grammar.h"
#include "lexer.h"

Position position_span(Position first, Position last) {
  first.length = last.offset + last.length - first.offset;
  return first;
}

Expr *parser_expression(Parser *parser, Expr expr) {
  for (int i = 0; i < expr.arguments.count; i++) {
    bool continues_chain = expr.kind == EXPR_OPERATOR && expr.arguments.count == 2 && i == 0;
    expr.nesting = MAX(expr.nesting, expr.arguments.items[i].value->nesting + !continues_chain);
  }
  if (expr.nesting > MAX_NESTING) {
    fail_at(parser->context, expr.where, "expressions are nested more than %d deep", MAX_NESTING);
    return NULL;
  }
  return arena_copy(parser->context->arena, &expr, sizeof expr);
}

Expr *parser_operator(Parser *parser, Op op, Position symbol, Expr *first, Expr *second) {
  Expr expr = {.kind = EXPR_OPERATOR, .op = op, .name = {ops[op].name, symbol}};
  expr.where = second ? position_span(first->where, second->where) : position_span(symbol, first->where);
  PUSH(parser->context->arena, expr.arguments, (Argument){.value = first});
  if (second)
    PUSH(parser->context->arena, expr.arguments, (Argument){.value = second});
  return parser_expression(parser, expr);
}

bool parser_define(Parser *parser, Definition definition) {
  if (!definition.results.count && definition.kind != DEFINITION_GRAPH) // A graph may only update its state.
    return fail_at(parser->context, definition.name.where, "'%s' must end in a return", definition.name.text);
  return module_add(parser->context, parser->module,
                    arena_copy(parser->context->arena, &definition, sizeof definition));
}

static bool check_encoding(Context *context, const Source *source) {
  const char *text = source->text;
  bool has_mark = source->length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2));
  bool alternates = source->length >= 4 && !text[0] != !text[1] && !text[0] == !text[2] && !text[1] == !text[3];
  if (has_mark || alternates)
    return fail(context, "%s is UTF-16; save it as UTF-8", source->path);
  if (memchr(text, 0, source->length))
    return fail(context, "%s is a binary file, not a model in UTF-8 text", source->path);
  return true;
}

bool parse_source(Context *context, const Source *source, Module *module) {
  if (!check_encoding(context, source))
    return false;
  module->is_users = !source->builtin;
  Parser parser = {.context = context, .source = source, .module = module, .next = {source, .line = 1, .column = 1}};
  yyscan_t scanner;
  yylex_init_extra(&parser, &scanner);
  yy_scan_bytes(source->text, (int)source->length, scanner);
  return !yyparse(scanner, &parser) && module_check(context, module);
}
