// Evaluates syntax into graph nodes. Funcs are inlined here; rewrite rules build their replacements here too.
#pragma once

#include "ir/syntax/syntax.h"

// A call of a func that has its own gradient. An OP_CALL node marks its result until the graph is differentiated.
typedef struct {
  const Definition *function, *gradient;
  const Value *arguments;
  Node *result, *result_gradient; // The mark; and, once it has been found, its gradient.
} Call;

typedef struct {
  Graph *graph;
  const Module *users_module;
  const char *default_recipe, *forced_recipe;
  Table dimensions; // Name to Dimension, for the user's code.
  LIST(Call) calls;
  Table call_results;
  Table states, updates, port_names; // See state.c.
  bool is_differentiated;            // So calls need no marks.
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
Value elaborate_call(const Scope *scope, const Definition *callee, Value *arguments, Position where);

// Two intrinsics that the elaborator treats specially: it evaluates only one branch of `when`, and reports a misspelt
// name in `given`.
Native intrinsic_when, intrinsic_given;
