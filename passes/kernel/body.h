// What one kernel computes. Its roots are the values that it is there to make. Each root's expression tree is followed
// back to materialised values and laid over the kernel's domain, which gives a list of terms and a list of writes.
#pragma once

#include "passes/kernel/access.h"

typedef enum {
  TERM_LOAD,         // If its node is a scatter, each slot's row is looked up in the route, which is the second source.
  TERM_ROUTE,        // Sorts the slots. It has a kernel to itself.
  TERM_PRODUCT,      // The result of a GEMM whose main loop this kernel runs.
  TERM_COMPUTE,      // An elementwise op, a cast or a literal.
  TERM_CONCAT,       // Takes each element from one of its operands. It has just one if the domain lies within that.
  TERM_COMBINE,      // Joins two pieces of a fold's operand, when that is wider than the domain.
  TERM_SHORT_FOLD,   // Ends a fold whose few rows have been joined like pieces.
  TERM_ROW_FOLD,     // A reduction along a row, complete at once because a block holds whole rows.
  TERM_GROUP_FOLD,   // Likewise, along each of several equal parts of a row, such as heads.
  TERM_BLOCK_AMAX,   // Complete at once because tiles line up with the 128-blocks.
                     // The indexed path: each element finds its own address in stored operands.
  TERM_INDEXED_OP,   // A view that no map follows, a fold over awkward axes, or an op on blocks.
  TERM_INDEXED_LOAD, // Of a value that is broadcast to `shape`, or padded along another axis.
} TermKind;

// One instruction of the kernel: a node, at one access.
typedef struct Term {
  TermKind kind;
  Node *node;
  Access access;
  Span span; // Along which the result really varies. It may be fewer axes than the access has.
  int index;
  struct Term *operands[3];
  Node *sources[2];         // The materialised values that it reads from memory.
  const Shape *shape;       // For a TERM_INDEXED_LOAD.
  const Access *first_side; // For a TERM_CONCAT of two: the access to the first.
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
  const Node *awaited; // If that is why: a value that one root needs, and that is whole only when the kernel ends.
  Domain domain;
  Dim batches; // How many equal runs of rows there are, if no thread block may span two; otherwise 0.
  int experts; // If not 0, the domain is one expert's, and the kernel does the same for each.
  Node *route; // If any size depends on a routing.
  Layout layout;
  LIST(Term *) terms; // Operands first.
  // Those of its terms. If it has any, it is a generated GEMM, and its other terms are the epilogue.
  LIST(Term *) products;
  LIST(Write) writes;
  NodeList reads;    // The operands of its products too.
  const Term *guard; // The condition of `only_if`: the kernel exits early if it is false. Earlier terms compute it.
  bool is_served;    // As in Boundaries.
} Body;

// Where expression trees end and loads begin. Each array is indexed by node id.
typedef struct {
  Storage storage;
  bool is_served;     // The graph has no backward pass, so a call may have just a few tokens.
  bool *materialised; // It is in memory, so other kernels load it instead of computing it again.
  bool *reloaded;     // It is read back from memory even by the kernel that makes it, because a fusion is switched off.
  bool *unread;       // A root that nothing outside its kernel needs, so it is not written.
  // The indexed path can read only from memory. With may_materialise, body_build then materialises the operand, and
  // sets did_materialise; without it, the body is refused.
  bool may_materialise, did_materialise;
} Boundaries;

// Whether it is a generated GEMM that only stores its result.
bool body_is_bare_gemm(const Body *body);
// Whether cuBLASLt can do all of its work, so that its kernel need not run.
bool body_can_be_left_to_library(const Body *body);
bool body_is_route(const Body *body);
int body_count_terms(const Body *body, TermKind kind, Span span);
int body_count_writes(const Body *body, WriteKind kind, Span span);
int body_count_indexed(const Body *body); // Scalars cost nothing, and are not counted.
// The bytes of an element of its widest transposed copy; 0 if it writes none.
int body_widest_transpose(const Body *body);
// Whether it takes block amaxes or writes block scales.
bool body_has_blocks(const Body *body);
bool body_casts_to_fp8(const Body *body);
// Whether it works out its node's elements from its operands', so that storing the node would spare that.
bool term_computes(const Term *term);
// Whether it is a load whose rows are other than the domain's own.
bool term_picks_rows(const Term *term);
// Whether it is a concat along columns whose sides are all loads of whole chunks.
bool term_joins_loads(const Term *term);
// Whether it is a load of what an earlier load of the same threads brings, in another order.
bool term_rereads(const Body *body, const Term *term);
// Whether it is an amax that needs all the rows of a tile.
bool term_spans_tile(const Term *term);
// Whether its tiles must be 128 x 128, to line up with blocks of that height.
bool body_needs_square_tiles(const Body *body);
// All of its rows, if it has no batches.
Dim body_rows_in_a_batch(const Body *body);
// Whether it is so small that one thread block does all of it.
bool body_is_single_block(const Body *body);
// Whether it folds each column for all rows, but its result is for a batch of rows, or for several columns together.
bool write_regroups_columns(const Write *write);
// Whether an earlier write is another piece of the same value.
bool body_writes_before(const Body *body, const Write *write);
bool body_computes(const Body *body, const Node *node);
// Bytes that this term reads. 0 for the terms after the kernel's early exit, which seldom run.
Dim term_bytes_read(const Body *body, const Term *term);
Dim write_bytes(const Body *body, const Write *write);
// Exact when every dimension is fixed; otherwise for a typical batch.
double body_bytes_read(const Body *body);
double body_bytes_moved(const Body *body); // Read and written.
