// The op table (ops.def) as C data.
#pragma once

#include <stdbool.h>

typedef enum {
#define MAP(id, ...) OP_##id,
#define FOLD(id, ...) OP_##id,
#define OTHER(id, ...) OP_##id,
#include "ir/tables/ops.def"
  OP_COUNT
} Op;

typedef enum {
  CLASS_LEAF,
  CLASS_MAP,
  CLASS_CAST,
  CLASS_IDENTITY, // Gives its operand's elements, broadcast to its own shape.
  CLASS_FOLD,
  CLASS_VIEW,
  CLASS_BLOCKWISE, // Each element has the value of its whole block.
  CLASS_MATRIX,
} OpClass;

enum {
  COMMUTES = 1,
  COMPARES = 2,  // The result is a bool.
  CHOOSES = 4,   // The first operand is a bool.
  EXACT = 8,     // The result is an operand, up to its sign, so it needs no rounding.
  SQUASHES = 16, // It takes -inf to a finite value, so a mask ends here.
  MAX_PARAMETERS = 10,
};

typedef struct {
  const char *name, *symbol;
  OpClass class;
  unsigned flags;
  const char *parameters[MAX_PARAMETERS + 1]; // "name" or "name=default", then NULL.
  float identity;                             // Folds only.
  Op combine;
} OpInfo;

extern const OpInfo ops[OP_COUNT];

int op_parameter_count(Op op);
// The text of a parameter's default, or NULL.
const char *op_default(Op op, int parameter);
// What a CLASS_MAP op gives, before rounding.
float op_evaluate(Op op, float a, float b, float c);
