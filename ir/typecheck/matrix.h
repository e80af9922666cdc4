// Type rules for matmul and scaled_matmul.
#pragma once

#include "ir/typecheck/value.h"

// op_apply for either of them.
Node *apply_matrix_op(const Site *site, Op op, const Value *arguments);
