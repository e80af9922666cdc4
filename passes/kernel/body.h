// What one kernel computes: its roots' elementwise trees, laid over a domain, as a list of terms and writes.
#pragma once

#include "passes/kernel/domain.h"

// Element (r, c) of the domain is element r * width + offset + c of a value, less the parts that its span lacks.
// Since this is a flat index, reshapes are free, and a last-axis slice or concat only moves the shifted_columns.
typedef struct {
  Span span;
  Dim width;
  int64_t offset;
} Access;

typedef enum {
  TERM_LOAD,
  TERM_COMPUTE,    // An elementwise op, a cast or a literal.
  TERM_COMBINE,    // Joins two pieces of a fold's operand.
  TERM_ROW_FOLD,   // Finished within the kernel, which holds whole rows.
  TERM_BLOCK_AMAX, // Finished within the kernel, whose tiles line up with the blocks.
  // The indexed path: each element finds its own address in stored operands.
  TERM_INDEXED_OP,   // A view, a fold over awkward axes, or an op on blocks.
  TERM_INDEXED_LOAD, // Of a value that is broadcast to `shape`, or padded along another axis.
} TermKind;

typedef struct Term {
  TermKind kind;
  Node *node;
  Access access;
  Span span; // No wider than the access's.
  int index;
  struct Term *operands[3];
  Node *sources[2]; // The stored values that it reads.
  const Shape *shape;
} Term;

typedef struct {
  WriteKind kind;
  Node *node;
  Access access; // Into the stored value; for a transposed write, into its operand.
  Term *value;
} Write;

typedef enum {
  LAYOUT_FLAT,  // Nothing depends on rows, so the domain is one long row.
  LAYOUT_ROWS,  // A block holds whole rows.
  LAYOUT_TILES, // A block holds a rectangle.
} Layout;

typedef struct {
  const char *refusal; // Why these roots cannot be one kernel, or NULL.
  const Node *awaited; // The value that one needs from another, if that is why.
  Domain domain;
  Layout layout;
  LIST(Term *) terms; // Operands first.
  LIST(Write) writes;
  NodeList reads;
  const Term *guard; // If this is false, the kernel leaves at once. The terms before it are the ones that it needs.
} Body;

// Where trees stop. Each array is indexed by node id.
typedef struct {
  Storage storage;
  bool *materialised;   // Other kernels load this value instead of computing it again.
  bool *reloaded;       // Even its own kernel's other roots must load it.
  bool *unread;         // A root that nothing outside its kernel needs, so it is not written.
  bool may_materialise; // Cut where the indexed path needs a stored operand, instead of refusing.
  bool did_materialise;
} Boundaries;

Body body_build(Boundaries *boundaries, Arena *arena, NodeList roots, Domain domain);

int body_count_terms(const Body *body, TermKind kind, Span span);
int body_count_writes(const Body *body, WriteKind kind, Span span);
int body_count_indexed(const Body *body); // Scalars cost nothing, and are left out.
bool body_has_blocks(const Body *body);
bool body_casts_to_fp8(const Body *body);
// Whether it is an amax that needs all the rows of a tile.
bool term_spans_tile(const Term *term);
bool body_needs_square_tiles(const Body *body);
bool body_is_single_block(const Body *body);
// Whether an earlier write is another piece of the same value.
bool body_writes_before(const Body *body, const Write *write);
bool body_computes(const Body *body, const Node *node);
// What lies behind a guard counts for nothing: it seldom runs.
Dim term_bytes_read(const Body *body, const Term *term);
Dim write_bytes(const Body *body, const Write *write);
// Exact when every dimension is fixed; otherwise for a typical batch.
double body_bytes_read(const Body *body);
double body_bytes_moved(const Body *body); // Read and written.
