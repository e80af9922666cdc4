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
  CLASS_LEAF, // Has no operands.
  CLASS_MAP,  // Elementwise.
  CLASS_CAST,
  CLASS_IDENTITY,  // Gives its operand's elements, broadcast to its own shape.
  CLASS_FOLD,      // A reduction.
  CLASS_VIEW,      // Only moves elements.
  CLASS_BLOCKWISE, // Each element has the value of its whole block.
  CLASS_EXPERTS,   // Leads into or out of the values that exist once for each expert.
  CLASS_MATRIX,    // A GEMM.
} OpClass;

// The flags of an elementwise op.
enum {
  COMMUTES = 1,  // Rules match its two operands either way round.
  COMPARES = 2,  // The result is a bool.
  CHOOSES = 4,   // The first operand is a bool.
  EXACT = 8,     // The result is an operand, up to its sign, so it needs no rounding.
  SQUASHES = 16, // It makes -inf finite, so --check-finite excuses no infinity that comes after it.
  MAX_PARAMETERS = 10,
};

typedef struct {
  const char *name, *symbol;
  OpClass class;
  unsigned flags;
  const char *parameters[MAX_PARAMETERS + 1]; // "name" or "name=default", then NULL.
  float identity;                             // Of a fold: its value over no elements.
  Op combine;                                 // Of a fold: the elementwise op that joins two values.
} OpInfo;

extern const OpInfo ops[OP_COUNT];

int op_parameter_count(Op op);
// The text of a parameter's default, or NULL.
const char *op_default(Op op, int parameter);
// What a CLASS_MAP op gives, before rounding.
float op_evaluate(Op op, float a, float b, float c);
