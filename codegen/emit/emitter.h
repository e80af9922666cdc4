// What goes into printing one kernel, what comes out, and the state and helpers that the printing files share.
#pragma once

#include "codegen/emit/geometry.h"
#include "codegen/emit/identifier.h"
#include "ir/graph/probe.h"

// The buffers that can stand for a materialised value.
typedef enum {
  BUFFER_VALUE,
  BUFFER_RUNNING,  // A running amax, which blocks raise with atomics. It is f32, and kernels read it in place of the
                   // value.
  BUFFER_PARTIALS, // For any other reduction that spans blocks: each block's share.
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
  Instruments instruments;
  // The rest is indexed by node id.
  const char *const *names;     // May be NULL. The text then depends only on the work, so equal kernels print alike.
  const bool *pad_columns;      // See Storage.
  const bool *running;          // The amax is in a BUFFER_RUNNING.
  const bool *needs_value;      // Such an amax must also be written in its own type.
  const bool *counted;          // An earlier kernel already counts this cast for --stats.
  const bool *meant_infinities; // See graph_find_meant_infinities.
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

typedef struct {
  Arena *arena;
  const KernelSpec *spec;
  Identifiers identifiers;
  KernelText result;
  // The kernel's sections, in order. An epilogue repeats those from `loads` to `after` for each patch; other kernels
  // have nothing in `prologue` or `finale`.
  Text column_maps;
  Text guard;    // Ends with the early exit.
  Text prologue; // Scalars.
  Text fetches;  // Of the next tile's inputs, in a kernel that looks ahead.
  Text loads;
  Text before; // What is the same for all of a thread's rows.
  Text loop;   // Over those rows.
  Text after;  // The ends of reductions and transposes.
  Text finale; // The ends of those that last for the whole kernel.
  Text after_barrier;
  bool takes_gemm;   // Its first parameter is a TiledCall.
  Table picked;      // From a map's text to its variable.
  int fetched_bytes; // For each element, so far.
  int counters;      // How many casts --stats counts so far.
  Position where;    // Of the term that is being printed.
  // By term index.
  const char **values; // The variable or expression that stands for it, once it is printed.
  int *uses;
  bool *kept; // It was computed in an early loop, and is kept in registers for the main one.
} Emitter;

// For functions that have an `emitter`.
#define FORMAT(...) arena_format(emitter->arena, __VA_ARGS__)

Emitter emitter_new(Arena *arena, const KernelSpec *spec);
// The whole kernel: these statements, under a signature with the parameters that they have asked for.
KernelText emitter_finish(const Emitter *emitter, const char *launch_bounds, const char *name, const char *statements);

// The type of an element in CUDA, and the struct that describes a reduction there.
const char *emit_type_name(DType dtype);
const char *emit_fold_name(const Node *fold);
void emit_indented(Text *out, int depth, const char *lines);

// The node's name in the model, or NULL.
const char *emitter_user_name(const Emitter *emitter, const Node *node);
// A new identifier, made from the node's name and the suffix.
const char *emitter_claim(Emitter *emitter, const Node *node, const char *suffix);
// The name of the kernel's parameter for this buffer, which is added on first use.
const char *emitter_parameter(Emitter *emitter, Node *node, BufferKind kind, bool written);

// Whether its scalars are worked out once, before a loop over tiles.
bool emitter_has_prologue(const Emitter *emitter);
// Where the next statement goes: inside the loop over rows if a value of this span varies with the row.
Text *emitter_section(Emitter *emitter, Span span);
// Where something that lasts for the whole kernel is finished. It is defined with the span of a scalar.
Text *emitter_last_section(Emitter *emitter);
// Returns `section`. Under --profile, it first adds a #line for the model's source.
Text *emitter_at_users_line(const Emitter *emitter, Text *section);
// Prints `auto NAME = expression;` and returns the name.
const char *emitter_define(Emitter *emitter, Span span, const Node *node, const char *suffix, const char *expression);

const char *emitter_dim(const Emitter *emitter, Dim dim);
// In brackets if it is a product.
const char *emitter_factor(const Emitter *emitter, Dim dim);
