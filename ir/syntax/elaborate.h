// Evaluates syntax into graph nodes. Funcs are inlined here; rewrite rules build their replacements here too.
#pragma once

#include "ir/syntax/syntax.h"

// A call of a func that has its own gradient. An OP_CALL node marks its result until the graph is differentiated.
typedef struct {
  const Definition *function, *gradient;
  const Value *arguments;
  Node *result, *result_gradient; // The OP_CALL node; and its gradient, once autodiff has found that.
} Call;

typedef struct {
  Graph *graph;
  const Module *users_module;
  const char *default_recipe, *forced_recipe;
  bool uses_default_recipe;
  Table dimensions; // Name to Dimension, for the user's code.
  LIST(Call) calls;
  Table call_results;                // From a func and its arguments to the mark, so that equal calls can share one.
  Table states, updates, port_names; // See state.c.
  bool is_differentiated;            // Autodiff has run, so new calls need no marks.
  int depth, steps;                  // The nesting and the count of evaluations so far. Both have limits.
} Elaborator;

// A name in an input's shape: fixed by -D, or open.
typedef struct {
  Dim size;
  bool used;
} Dimension;

// The variables of a graph, or of one inlined call.
typedef struct Scope {
  Elaborator *elaborator;
  const Module *module;
  const Definition *function;
  const struct Scope *caller;
  int call_depth;
  Table variables;
  NameList names;
  // Inside built-in code, the user's call that led there. Errors and new nodes get its position.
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
