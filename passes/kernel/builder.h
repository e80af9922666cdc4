// A Body while it is being built, and what the files that build it share.
#pragma once

#include "passes/kernel/body.h"

typedef struct {
  Boundaries *boundaries;
  Arena *arena;
  NodeList roots, gemms;
  Body body;
  bool needs_whole_rows;
  int depth; // Of the tree that is being followed.
} Builder;

// The first reason counts. From then on, functions that give a term give NULL, as this does.
Term *builder_refuse(Builder *builder, const char *reason);
Term *builder_find(const Builder *builder, const Node *node, Access access, const Shape *shape);
Term *builder_add(Builder *builder, Term term);
void builder_add_read(Builder *builder, Node *node);
void builder_use_routing(Builder *builder, const Routing *routing);

bool builder_makes(const Builder *builder, const Node *node);
Node *builder_holder(const Builder *builder, const Node *node);
// Whether it only stands for what another node has stored.
bool builder_is_alias(const Builder *builder, const Node *node);
// The value in memory that holds `node`, which an earlier kernel must make. See Boundaries.may_materialise.
Node *builder_stored(Builder *builder, Node *node);
// A square tile of f32 values would not fit in shared memory.
bool builder_transposes_f32(const Builder *builder);

// The width of a production's source when it is laid over this domain's rows, or 0 pieces if it cannot be.
int builder_pieces(const Builder *builder, const Production *production, Dim *width);
Access builder_piece(const Builder *builder, Span span, Dim width, int piece);
