// Prints a Body as CUDA, one line a node, against the library in device/.
#pragma once

#include "codegen/geometry.h"
#include "codegen/identifier.h"

// The buffers that can stand for a stored value.
typedef enum {
  BUFFER_VALUE,
  BUFFER_RUNNING,  // An amax that blocks raise with atomics. It is f32, and kernels read it in place of the value.
  BUFFER_PARTIALS, // Any other fold's share from each block.
  BUFFER_KIND_COUNT
} BufferKind;

typedef struct {
  Node *node;
  BufferKind kind;
  bool written;
  const char *name;
} KernelParameter;

typedef struct {
  const Graph *graph;
  const Body *body;
  Geometry geometry;
  bool in_place; // It overwrites what it reads.
  // By node id. Without names the text depends only on the work, so equal kernels print alike.
  const char *const *names;
  const bool *pad_columns, *running, *needs_value;
} KernelSpec;

typedef struct {
  const char *text;
  LIST(KernelParameter) parameters; // The open dimensions follow them.
} KernelText;

KernelText emit_kernel(Arena *arena, const KernelSpec *spec, const char *name);

// The type of an element in CUDA, and a fold's struct there.
const char *emit_type_name(DType dtype);
const char *emit_fold_name(const Node *fold);

// The rest is shared with emit_indexed.c and emit_blockwise.c.
typedef struct {
  Arena *arena;
  const KernelSpec *spec;
  Identifiers identifiers;
  KernelText result;
  Text gate, loads, before, loop, after;
  const char **values; // By term index: a variable, or an expression.
  int *uses;
  bool *kept; // Past the end of an early loop.
} Emitter;

const char *emitter_parameter(Emitter *emitter, Node *node, BufferKind kind, bool written);
const char *emitter_dim(const Emitter *emitter, Dim dim);
// An expression for a TERM_INDEXED_OP or TERM_INDEXED_LOAD.
const char *emit_indexed(Emitter *emitter, const Term *term);
const char *emitter_claim(Emitter *emitter, const Node *node, const char *suffix);
void emit_indented(Text *out, int depth, const char *lines);
// Does nothing the second time.
void emit_term_and_writes(Emitter *emitter, const Term *term);
// Emits the amaxes down a tile that wait for no other, after a loop of their own. False if none is left.
bool emit_tile_amaxes(Emitter *emitter);
const char *emit_block_amax(const Emitter *emitter, const Term *term);
void emit_block_scales_write(Emitter *emitter, const Write *write, const char *value);
