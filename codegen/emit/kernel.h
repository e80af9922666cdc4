// Prints a Body as CUDA, one line a node, against the library in device/.
#pragma once

#include "codegen/emit/geometry.h"
#include "codegen/emit/identifier.h"
#include "ir/graph/probe.h"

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
  const bool *counted; // By an earlier kernel's probe.
  const bool *meant_infinities;
  Instruments instruments;
} KernelSpec;

typedef struct {
  const Node *node;
  fp8c_probe_kind kind;
} KernelProbe;

typedef LIST(KernelProbe) KernelProbes;

typedef struct {
  const char *text;
  LIST(KernelParameter) parameters; // Then come the probes' readings, if there are any, and the open dimensions.
  KernelProbes probes;
} KernelText;

KernelText emit_kernel(Arena *arena, const KernelSpec *spec, const char *name);

// The type of an element in CUDA, and a fold's struct there.
const char *emit_type_name(DType dtype);
const char *emit_fold_name(const Node *fold);

// The rest is shared with emit_indexed.c, emit_blockwise.c and emit_probes.c.
typedef struct {
  Arena *arena;
  const KernelSpec *spec;
  Identifiers identifiers;
  KernelText result;
  Text guard, loads, before, loop, after, after_barrier;
  int counters;
  const char **values; // By term index: a variable, or an expression.
  int *uses;
  bool *kept;     // Past the end of an early loop.
  Position where; // Of the term at hand.
} Emitter;

const char *emitter_parameter(Emitter *emitter, Node *node, BufferKind kind, bool written);
// Where the next statement goes, for a value of this span.
Text *emitter_section(Emitter *emitter, Span span);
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
// Adds the probes' uses of terms, by term index.
void count_probe_uses(const KernelSpec *spec, int *uses);
// Marks the terms that this one's probes read.
void mark_probe_operands(const Emitter *emitter, const Term *term, bool *needed);
void emit_probes(Emitter *emitter, const Term *term);
