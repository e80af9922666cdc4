// The types of the ops on blocks. A value that is one a block keeps its tensor's whole shape, with the value repeated:
// the number of blocks along an open axis is no product of dimensions, and arithmetic then needs no new broadcasting.
#pragma once

#include "ir/typecheck/basic.h"

// op_apply for such an op.
Node *apply_blockwise_op(const Site *site, Op op, const Value *arguments);
// The block_scales of a matrix of this shape, from a small tensor that has one value for each block.
Node *build_block_scales(const Site *site, const Value *compact, int block_rows, const Shape *shape);
