// What an expression gives at compile time: a tensor, a size, a word such as `e4m3` or `none`, or a list of values.
#pragma once

#include "ir/graph/graph.h"

typedef enum { VALUE_ERROR, VALUE_TENSOR, VALUE_SIZE, VALUE_WORD, VALUE_LIST } ValueKind;

typedef struct Value {
  ValueKind kind;
  bool computed; // A size made by arithmetic. As a tensor it is an f32, not a literal.
  int count;
  const struct Value *items;
  Node *node;
  Dim size; // Any integer, negative ones included.
  // A word's text. Other kinds keep the name that they were written as, so that `approximate = tanh` still means the
  // word where a variable has that name.
  const char *word;
  Position where;
} Value;

struct Scope;

// The call being checked: its nodes get this position, and its errors this name.
typedef struct {
  Graph *graph;
  Position where;
  const char *callee;
  // The nearest known name to a misspelt one, as a hint. May be NULL.
  const char *(*suggest)(const struct Scope *scope, const char *misspelt);
  const struct Scope *scope;
} Site;

// Records an error at `culprit` if the user wrote it, else at the call. Returns false.
bool site_fail(const Site *site, const Value *culprit, const char *format, ...) PRINTF_LIKE(3);

Value value_tensor(Node *node); // An error for NULL.
Value value_size(Dim size);
Value value_integer(int64_t integer);
Value value_word(const char *word);
Value value_bool(bool truth);
Value value_dtype(DType dtype);
Value value_list(Arena *arena, const Value *items, int count);
Value value_shape(Arena *arena, const Shape *shape);

bool value_is_word(const Value *value, const char *word);
bool value_equal(const Value *a, const Value *b);
// As the IR writes it; a tensor by its name or type.
const char *value_text(const Graph *graph, const Value *value);

// Each reads a value as one kind of argument, or reports why it is not one.
Node *expect_tensor(const Site *site, const Value *value);
bool expect_size(const Site *site, const Value *value, Dim *size);
bool expect_integer(const Site *site, const Value *value, int64_t *integer);
bool expect_bool(const Site *site, const Value *value, bool *truth);
bool expect_dtype(const Site *site, const Value *value, DType *dtype);
bool expect_axis(const Site *site, const Value *value, const Node *tensor, int *axis);
bool expect_axes(const Site *site, const Value *value, const Node *tensor, unsigned *axes);
// With `inferred_axis`, one size may be -1: its axis is returned there, else -1.
bool expect_shape(const Site *site, const Value *value, Shape *shape, int *inferred_axis);
