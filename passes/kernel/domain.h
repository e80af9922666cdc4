// A kernel views its work as one matrix, its domain. This module finds the matrix that suits a stored value.
#pragma once

#include "passes/kernel/storage.h"

enum {
  LONGEST_HELD_ROW = 16384, // What one block's registers can hold.
  MAX_PIECES = 8,
  LARGEST_TINY_FOLD = 32,
  LARGEST_SINGLE_BLOCK = 2048, // A flat kernel of this many elements is one block.
};

typedef struct {
  Dim rows, columns;
} Domain;

// The axes of the domain along which a value varies.
typedef enum { SPAN_SCALAR = 0, SPAN_ROW = 1, SPAN_COLUMN = 2, SPAN_FULL = SPAN_ROW | SPAN_COLUMN } Span;

typedef enum { WRITE_PLAIN, WRITE_TRANSPOSED, WRITE_FOLDED, WRITE_BLOCK_SCALES } WriteKind;

// How a kernel makes a stored value: it computes `source` over `domain`, and writes that.
typedef struct {
  WriteKind kind;
  Span result; // What a fold leaves.
  Node *source;
  Domain domain;
} Production;

// A fold of a few inputs, such as an amax history, which each thread can do for itself.
bool fold_is_tiny(const Storage *storage, const Node *node);
Production production_of(const Storage *storage, Node *node);
// Whether they are written from the transpose of their matrix.
bool block_scales_are_transposed(const Node *scales);
bool domain_equal(Domain a, Domain b);
bool domain_holds_rows(Domain domain);
// How many windows of the domain's width make `width`, or 0 if a kernel cannot walk it that way.
int domain_pieces(Domain domain, Dim width);
// Whether tiles over a shifted_columns of that width start and end where its blocks do.
bool domain_follows_blocks(Domain domain, Dim width, int64_t offset);
Dim domain_elements(Domain domain, Span span);
