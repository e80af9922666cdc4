// A kernel views its work as one matrix, its domain. This module finds the matrix that suits a materialised value.
#pragma once

#include "passes/kernel/storage.h"

enum {
  CHUNK = 8,                   // The neighbouring columns that a thread takes at once.
  LONGEST_HELD_ROW = 16384,    // The elements that one thread block's registers can hold.
  MAX_PIECES = 8,              // A value that is wider than the domain is made in pieces, side by side.
  LARGEST_TINY_FOLD = 32,      // See fold_is_tiny.
  LONGEST_SHORT_FOLD = 16,     // See fold_short_length.
  LARGEST_GROUP = 512,         // See domain_group.
  LARGEST_SINGLE_BLOCK = 2048, // A flat kernel of this many elements is one block.
};

typedef struct {
  Dim rows, columns;
} Domain;

// The axes of the domain along which a value varies.
typedef enum { SPAN_SCALAR = 0, SPAN_ROW = 1, SPAN_COLUMN = 2, SPAN_FULL = SPAN_ROW | SPAN_COLUMN } Span;

typedef enum { WRITE_PLAIN, WRITE_TRANSPOSED, WRITE_FOLDED, WRITE_BLOCK_SCALES } WriteKind;

// How a kernel makes a materialised value: it computes `source` over `domain`, and writes that in the way of `kind`.
typedef struct {
  WriteKind kind;
  Span result; // For a fold: one value, one a row, or one a column.
  Node *source;
  Domain domain;
  Dim batches; // For a fold down columns: the runs of rows that each have a result of their own; 0 for all rows as one.
} Production;

// Whether it reduces a few values of an input, such as an amax history. Each thread then does that for itself.
bool fold_is_tiny(const Storage *storage, const Node *node);
// How many values it joins, if they are few and along neighbouring axes, as in a weighted sum of experts; otherwise 0.
int fold_short_length(const Node *fold);
Production production_of(const Storage *storage, Node *node);
// Whether these block scales belong to a transposed copy, and so are written from the matrix before it is transposed.
bool block_scales_are_transposed(const Node *scales);
bool domain_equal(Domain a, Domain b);
// If this is a fold along rows, and several of those lie side by side in a row of the domain: their length. Otherwise
// 0.
int domain_group(Domain domain, const Production *production);
// Whether one thread block can keep a whole row in registers.
bool domain_holds_rows(Domain domain);
// How many pieces of the domain's width make up `width`, or 0 if it cannot be split that way.
int domain_pieces(Domain domain, Dim width);
// Whether the piece at `offset` of a value of this width starts and ends where the value's 128-blocks do.
bool domain_follows_blocks(Domain domain, Dim width, int64_t offset);
Dim domain_elements(Domain domain, Span span);
