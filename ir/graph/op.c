#include "ir/graph/op.h"

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define UNWRAP(...) __VA_ARGS__

const OpInfo ops[OP_COUNT] = {
#define MAP(id, name, symbol, flags, parameters, meaning) {#name, symbol, CLASS_MAP, flags, {UNWRAP parameters}, 0, 0},
#define FOLD(id, name, identity, combine)                                                                              \
  {#name, "", CLASS_FOLD, 0, {"x", "axis=all", "keepdims=false", "only_if=none"}, identity, OP_##combine},
#define OTHER(id, name, class, parameters) {#name, "", CLASS_##class, 0, {UNWRAP parameters}, 0, 0},
#include "ir/tables/ops.def"
};

int op_parameter_count(Op op) {
  int count = 0;
  while (ops[op].parameters[count])
    count++;
  return count;
}

const char *op_default(Op op, int parameter) {
  const char *equals = strchr(ops[op].parameters[parameter], '=');
  return equals ? equals + 1 : NULL;
}

static float larger(float a, float b) { return isnan(a) || a > b || (a == b && signbit(b)) ? a : b; }

static float smaller(float a, float b) { return -larger(-a, -b); }

static float reciprocal_root(float a) { return (float)(1 / sqrt((double)a)); }

static float logistic(float a) { return (float)(1 / (1 + exp(-(double)a))); }

static float clear_mantissa(float a) {
  uint32_t bits;
  memcpy(&bits, &a, sizeof bits);
  bits &= 0xff800000;
  memcpy(&a, &bits, sizeof bits);
  return a;
}

float op_evaluate(Op op, float a, float b, float c) {
  switch (op) {
#define MAP(id, name, symbol, flags, parameters, meaning)                                                              \
  case OP_##id:                                                                                                        \
    return (float)(meaning);
#define FOLD(...)
#define OTHER(...)
#include "ir/tables/ops.def"
  default: assert(!"not an elementwise op"); return NAN;
  }
}
