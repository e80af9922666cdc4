// The syntax tree. Models, the library and the rewrite rules all parse into it.
#pragma once

#include "ir/typecheck/value.h"

enum { MAX_NESTING = 1000 };

typedef struct Expr Expr;
typedef struct Module Module;

typedef struct {
  const char *text;
  Position where;
} Name;

typedef struct {
  Name label; // No text for a positional argument.
  Expr *value;
} Argument;

typedef LIST(Name) NameList;
typedef LIST(Argument) ArgumentList;

typedef enum { EXPR_NUMBER, EXPR_INTEGER, EXPR_NAME, EXPR_STRING, EXPR_LIST, EXPR_OPERATOR, EXPR_CALL } ExprKind;

struct Expr {
  ExprKind kind;
  Op op;
  double number;
  Name name;
  ArgumentList arguments;
  Position where;
  int nesting; // Operators in a flat chain count once.
};

typedef struct {
  NameList targets; // Empty for a `require` or an `update`.
  Expr *value;
} Statement;

typedef struct {
  Name name;
  Expr *fallback; // A func's default.
  Name qualifier; // `const` or `state`. This and the rest describe a graph's input.
  Name dtype;
  Expr *shape;
} Parameter;

typedef LIST(Statement) StatementList;
typedef LIST(Parameter) ParameterList;

// An intrinsic's C function.
typedef Value Native(const Site *site, const Value *arguments);

typedef enum {
  DEFINITION_GRAPH,
  DEFINITION_FUNC,
  DEFINITION_RECIPE,
  DEFINITION_GRADIENT,
  DEFINITION_OP,
  DEFINITION_NATIVE
} DefinitionKind;

typedef struct {
  DefinitionKind kind;
  Name name;
  ParameterList parameters;
  Table parameters_by_name;
  StatementList statements;
  ArgumentList results;
  const Module *module;
  Op op;
  Native *native;
} Definition;

typedef struct {
  Name name;
  Expr *pattern;
  ArgumentList guards;
  Expr *replacement;
  const char *reason; // For remarks; may be NULL.
  const Module *module;
} Rule;

// A module's names hide its parent's, so a user's `gelu` never changes the library.
struct Module {
  const Module *parent;
  bool is_users; // A user's file, which cannot see its parents' names that start with `_`.
  Table callables;
  LIST(Definition *) definitions;
  LIST(Rule) rules;
  Table rules_by_name; // Only for users' rules, once they are gathered.
};

// A function written in C. Its parameters are spelt as in ops.def.
typedef struct {
  const char *name;
  Native *native;
  const char *parameters[5];
} Intrinsic;

Module *module_new(Arena *arena, const Module *parent);
bool module_add(Context *context, Module *module, Definition *definition);
void module_add_ops(Context *context, Module *module);
void module_add_intrinsics(Context *context, Module *module, const Intrinsic *intrinsics, int count);
// The func, op or intrinsic that `name` means here, or NULL.
const Definition *module_find(const Module *module, const char *name);
// The same, but NULL comes with an error.
const Definition *module_expect(Context *context, const Module *module, Name name);

const Definition *module_find_recipe(const Module *module, const char *name);
// Does not look in parents: a gradient is defined in the same module as its func.
const Definition *module_find_gradient(Arena *arena, const Module *module, const char *name);
// Checks that each gradient fits its func or op, and that each recipe has a recipe's parameters.
bool module_check(Context *context, const Module *module);
// Warns unless `name` is a recipe, or `default`.
void module_check_recipe(Context *context, const Module *module, Name name);
// "none, tensorwise, ..."
const char *module_recipe_names(Arena *arena, const Module *module);

int definition_find_parameter(const Definition *definition, const char *name); // Or -1.
// The place of a call's argument among the callee's parameters, or -1 after an error.
int definition_parameter_index(Context *context, const Definition *callee, const Expr *call, int argument_index);
// A call's arguments by parameter, with NULL for one that is left out. NULL after an error.
const Expr **definition_match_arguments(Context *context, const Definition *callee, const Expr *call);
