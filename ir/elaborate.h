// Evaluates syntax into graph nodes. Funcs are inlined here; rewrite rules build their replacements here too.
#pragma once

#include "ir/syntax.h"

typedef struct {
  Graph *graph;
  Table dimensions; // Name to Dimension, for the user's code.
  int depth, steps;
} Elaborator;

typedef struct {
  Dim size;
  bool used;
} Dimension;

typedef struct Scope {
  Elaborator *elaborator;
  const Module *module;
  const Definition *function;
  const struct Scope *caller;
  int call_depth;
  Table variables;
  NameList names;
  // Inside built-in code, the user's call that led there. It stands in for positions that the user cannot see.
  Position blamed_where;
  const char *blamed_callee;
} Scope;

bool scope_bind(Scope *scope, Name name, Value value);
const Value *scope_find(const Scope *scope, const char *name);
Site scope_site(const Scope *scope, Position where, const char *callee);

// After an error these give a VALUE_ERROR, or false.
Value elaborate_expression(Scope *scope, const Expr *expr);
bool elaborate_statements(Scope *scope, const StatementList *statements);
// Calls `callee` with one value for each parameter; a VALUE_ERROR stands for the default.
Value elaborate_call(Scope *scope, const Definition *callee, Value *arguments, Position where);
