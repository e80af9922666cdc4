// Source text to a syntax tree.
#pragma once

#include "ir/syntax/syntax.h"

enum { MAX_SOURCE_BYTES = 64 << 20, MAX_NAME_BYTES = 1024 };

// Adds the source's definitions and rules to `module`.
bool parse_source(Context *context, const Source *source, Module *module);

// The rest is shared by the lexer and the grammar.
typedef struct {
  Context *context;
  const Source *source;
  Module *module;
  Position next; // Where the next token starts.
  int open_brackets;
} Parser;

Position position_span(Position first, Position last);
// These return NULL after an error.
Expr *parser_expression(Parser *parser, Expr expr);
Expr *parser_operator(Parser *parser, Op op, Position symbol, Expr *first, Expr *second);
bool parser_define(Parser *parser, Definition definition);
