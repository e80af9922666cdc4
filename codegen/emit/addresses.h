// Where a kernel finds a stored value: the arguments of the device library's loads and stores.
#pragma once

#include "codegen/emit/emitter.h"

// One of a kernel's buffers, as a node sees it. If the node stands for each expert, it sees the block's expert's part.
typedef struct {
  Node *holder;
  const Node *viewer;
  BufferKind kind;
  bool written;
} Stored;

Stored stored_by(const Write *write, BufferKind kind);
// The address of its first element.
const char *address_of(Emitter *emitter, Stored stored);
// The address, and the access's offset if there is one: for one line of elements.
const char *address_of_line(Emitter *emitter, Stored stored, Access access);
// The address, the pitch, and the access's offset if there is one.
const char *address_of_matrix(Emitter *emitter, Stored stored, Access access);
const char *address_offset_argument(const Emitter *emitter, Access access);
// A size as buffers have room for it: an expert's rows lie among those of all experts.
const char *address_room(const Emitter *emitter, Dim dim);
const char *address_pitch(const Emitter *emitter, const Node *holder, Dim width);
// The slot of the block's expert's row.
const char *address_slot(const Emitter *emitter, const char *row);
