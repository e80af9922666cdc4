// Type rules for the ops on blocks. A block's amax or scale is repeated over the block, so it has the whole tensor's
// shape. A compact shape would need ceil(M / 128), which no Dim can hold, and a new kind of broadcasting.
#pragma once

#include "ir/typecheck/basic.h"

// op_apply for such an op.
Node *apply_blockwise_op(const Site *site, Op op, const Value *arguments);
// The block_scales of a matrix of this shape, from a small tensor that has one value for each block.
Node *build_block_scales(const Site *site, const Value *compact, int block_rows, const Shape *shape);
