// The graph. Nodes are immutable and interned, so equal computations are the same pointer. A pass builds new nodes
// and repoints the outputs; whatever they no longer reach is dead.
#pragma once

#include "ir/base/diagnostic.h"
#include "ir/base/table.h"
#include "ir/graph/op.h"
#include "ir/graph/shape.h"
#include "ir/tables/codec.h"

enum { MAX_OPERANDS = 6, BLOCK_SIZE = 128, MAX_NODES = 4 * 1000 * 1000 };

typedef struct Node Node;

// An op's arguments that are not tensors. Each comment starts with the ops that use the field.
typedef struct {
  Dim size;  // size
  Dim start; // slice
  float literal;
  int index;                 // input: its place in Graph.inputs; call: in Elaborator.calls
  int axis;                  // slice, concat
  unsigned axes;             // folds: a bit for each reduced axis
  int block[2];              // blockwise ops: a block's rows and columns
  bool has_bias, has_addend; // matrix ops: whether they have these, as their last operands
  bool keepdims, saturate, fast_accum;
} Attributes;

struct Node {
  Op op;
  DType dtype;
  Shape shape;
  int operand_count;
  Node *operands[MAX_OPERANDS];
  Attributes attributes;
  // The rest is no part of a node's identity.
  int id;         // Greater than its operands' ids. Indexes side tables.
  int experts;    // If not 0, the node stands for this many values, one for each expert, and `shape` is that of each.
  bool amax;      // A max of absolute values: never negative, and 0 over nothing.
  bool blockwise; // Its elements are equal within each block, as a block's amax or scale is.
  Position where;
  const char *name; // A hint for readers; it need not be unique.
  bool is_users;    // The name is one that the user wrote.
};

typedef LIST(Node *) NodeList;
bool nodes_contain(NodeList nodes, const Node *node);

// What a port is for. The order is the C interface's: see fp8c_role.
typedef enum { ROLE_INPUT, ROLE_OUTPUT, ROLE_OUTPUT_GRADIENT, ROLE_INPUT_GRADIENT, ROLE_ACCUMULATOR, ROLE_STATE } Role;

// A named input or output. State and accumulators have two ports over one tensor: an input for the old value, and an
// output for the new.
typedef struct {
  const char *name;
  Node *node;
  Role role;
  bool constant;          // A `const` input.
  const Node *overwrites; // For the output of state or an accumulator, its input's node.
} Port;

typedef struct {
  Context *context;
  Arena *arena;
  const char *name;
  OpenNames open;
  LIST(Port) inputs, outputs;
  bool trains;
  Table interned;
  LIST(const Routing *) routings;
  Table routing_by_name, routing_by_source;
  NodeList nodes;          // By id, dead ones too.
  LIST(int) uses;          // Each node's number of uses, by id. Valid only during graph_rewrite.
  struct Remarks *remarks; // NULL unless they are wanted.
} Graph;

Graph *graph_new(Context *context, const char *name);
// The one node that equals `prototype`. The caller has checked its types: see op_apply.
Node *graph_intern(Graph *graph, const Node *prototype);
Node *graph_literal(Graph *graph, float value);
Node *graph_add_input(Graph *graph, Port port, DType dtype, const Shape *shape, Position where);
// Wraps a magnitude in a copy, so that its max stays a plain max. Over no elements that is -inf but an amax is 0, so a
// rewrite must not turn one into the other.
Node *graph_hide_magnitude(Graph *graph, Node *node);
// The node like `node`, but with these operands, which have the same types as its own.
Node *graph_with_operands(Graph *graph, Node *node, Node *const *operands);

// A call's tensors are the inputs, then the outputs that overwrite no input. Gives each output's index among them.
int *graph_output_tensors(const Graph *graph, Arena *arena);

// The nodes that the outputs need, operands first.
NodeList graph_live_nodes(const Graph *graph, Arena *arena);
// How often the live nodes and the outputs use each node, by id.
int *graph_count_uses(const Graph *graph, NodeList live, Arena *arena);

// Rebuilds the graph from its inputs up. `replace` sees each node over its new operands, and returns it, another node
// of the same type, or NULL after an error.
typedef Node *Replace(void *state, Node *node);
bool graph_rewrite(Graph *graph, Replace *replace, void *state);

// For `replace`: whether nothing but the node at hand uses this operand.
bool graph_used_once(const Graph *graph, const Node *operand);

bool node_has_role(const Graph *graph, const Node *node, Role role);
// The optional operands, or NULL.
Node *node_bias(const Node *matrix_op);
Node *node_addend(const Node *matrix_op);
Node *node_guard(const Node *node); // A fold's `only_if`.
// The block_scales op that this node is, looking through `saved`; or NULL.
const Node *node_block_scales(const Node *node);
// Whether it is a route, looking through `saved`.
bool node_is_order(const Node *node);
// The routing that its size depends on, or its value if it is a size; or NULL.
const Routing *node_routing(const Node *node);
// Whether it is a stack or an unstack, which move no element.
bool node_restacks(const Node *node);
OpClass node_class(const Node *node);
// A bare number, which takes the other operand's type.
bool node_is_literal(const Node *node);
bool node_is_fp8_cast(const Node *node);
// Whether it has its operand's elements in the same order: a reshape, or a transpose with an axis of size 1.
bool node_is_reshape(const Node *node);
// Whether its last axis has the same size as its operand's, so that rows stay rows.
bool node_keeps_rows(const Node *node);
// An abs or an amax, or a view of one.
bool node_is_magnitude(const Node *node);
bool node_same_type(const Node *a, const Node *b);
Dim node_elements(const Node *node); // For one expert.
Dim node_bytes(const Node *node);    // For all experts together.
// A size that each of so many experts has, added up over them. No experts count as one.
Dim dim_over_experts(Dim dim, int experts);
// The node's name; failing that, its operand's, if it is only a mark or a reshape. NULL if there is none.
const char *node_name_behind(const Node *node);
// What the fold gives over no elements.
float node_fold_identity(const Node *node);
// "bf16[M, 4096]"
const char *node_type_text(const Graph *graph, const Node *node);
