#include "ir/syntax/print.h"

#include <math.h>
#include <string.h>

#include "ir/typecheck/typecheck.h"

enum { DEEPEST_EXPRESSION = 4 };

typedef enum { BINDS_COMPARISON, BINDS_SUM, BINDS_PRODUCT, BINDS_UNARY } Binding;

typedef struct {
  Text *out;
  const Graph *graph;
  const char *const *names;
} Printer;

static void name_ports(const Graph *graph, const char **names, Table *taken) {
  EACH (input, graph->inputs)
    names[input->node->id] = table_claim_name(taken, graph->arena, input->name);
  EACH (output, graph->outputs) {
    bool is_free = !output->overwrites && table_claim_name(taken, graph->arena, output->name) == output->name;
    if (is_free && !names[output->node->id] && !node_is_literal(output->node))
      names[output->node->id] = output->name;
  }
  static const char *const words[] = {"inf", "nan", "all", "none", "true", "false"};
  for (int i = 0; i < COUNT_OF(words); i++)
    table_claim_name(taken, graph->arena, words[i]);
  for (int i = 0; i < graph->open.count; i++)
    table_claim_name(taken, graph->arena, graph->open.names[i]);
  EACH (routing, graph->routings)
    table_claim_name(taken, graph->arena, (*routing)->name);
}

const char *node_describe(Arena *arena, const Node *node) {
  const char *what = node_guard(node)                   ? "first_amax"
                     : node->amax                       ? "amax"
                     : node_class(node) == CLASS_MATRIX ? "product"
                                                        : ops[node->op].name;
  for (int steps = 0; steps < 2 * DEEPEST_EXPRESSION && !node->name && node->operand_count; steps++)
    node = node->operands[node->op == OP_SELECT ? 2 : node->op == OP_GATHER_ROWS || node->op == OP_SCATTER_ROWS];
  return node->name ? arena_format(arena, "%s.%s", node->name, what) : what;
}

const char **graph_name_nodes(const Graph *graph, const bool *also) {
  Arena scratch = arena_scratch(graph->arena);
  NodeList live = graph_live_nodes(graph, &scratch);
  const int *uses = graph_count_uses(graph, live, &scratch);
  int *depth = NEW_ARRAY(&scratch, int, graph->nodes.count);
  const char **names = NEW_ARRAY(graph->arena, const char *, graph->nodes.count);
  Table taken = {0};
  name_ports(graph, names, &taken);
  EACH (item, live) {
    const Node *node = *item;
    int id = node->id;
    bool flagged = also && also[id];
    if (names[id] || (node_is_literal(node) && !flagged))
      continue;
    for (int i = 0; i < node->operand_count; i++)
      if (!names[node->operands[i]->id])
        depth[id] = MAX(depth[id], depth[node->operands[i]->id] + 1);
    if (node->name || node_is_order(node) || uses[id] > 1 || depth[id] >= DEEPEST_EXPRESSION || flagged)
      names[id] = table_claim_name(&taken, graph->arena,
                                   node->name ? node->name
                                   : flagged  ? node_describe(graph->arena, node)
                                              : "t");
  }
  arena_release(&scratch);
  return names;
}

static void print_definition(const Printer *printer, const Node *node, Binding context);

static void print_use(const Printer *printer, const Node *node, Binding context) {
  if (printer->names[node->id])
    text_print(printer->out, "%s", printer->names[node->id]);
  else
    print_definition(printer, node, context);
}

static void print_operator(const Printer *printer, const Node *node, Binding context) {
  const OpInfo *info = &ops[node->op];
  Binding own = node->operand_count == 1      ? BINDS_UNARY
                : info->flags & COMPARES      ? BINDS_COMPARISON
                : strchr("+-", *info->symbol) ? BINDS_SUM
                                              : BINDS_PRODUCT;
  text_print(printer->out, "%s", own < context ? "(" : "");
  if (node->operand_count == 2)
    print_use(printer, node->operands[0], MAX(own, BINDS_SUM));
  text_print(printer->out, node->operand_count == 2 ? " %s " : "%s", info->symbol);
  print_use(printer, node->operands[node->operand_count - 1], MIN(own + 1, BINDS_UNARY));
  text_print(printer->out, "%s", own < context ? ")" : "");
}

static void print_call(const Printer *printer, const Node *node) {
  Value arguments[MAX_PARAMETERS];
  op_arguments(printer->graph, node, arguments);
  text_print(printer->out, "%s(", ops[node->op].name);
  for (int i = 0; i < op_parameter_count(node->op); i++) {
    const char *fallback = op_default(node->op, i);
    const char *attribute = arguments[i].kind == VALUE_TENSOR ? NULL : value_text(printer->graph, &arguments[i]);
    if (text_equal(attribute, fallback))
      continue;
    text_print(printer->out, "%s", i ? ", " : "");
    if (fallback)
      text_print(printer->out, "%.*s = ", (int)(fallback - 1 - ops[node->op].parameters[i]),
                 ops[node->op].parameters[i]);
    if (attribute)
      text_print(printer->out, "%s", attribute);
    else
      print_use(printer, arguments[i].node, BINDS_COMPARISON);
  }
  text_print(printer->out, ")");
}

// `2 * M` would read back as an f32 and not as a literal, so such a size is printed as a call of size_of.
static void print_size(const Printer *printer, Dim size) {
  const char *text = dim_text(printer->graph->arena, size, &printer->graph->open);
  bool negative = *text == '-';
  text_print(printer->out, strchr(text, '*') ? "%ssize_of(broadcast(0, [%s]))" : "%s%s", negative ? "-" : "",
             text + negative);
}

static void print_definition(const Printer *printer, const Node *node, Binding context) {
  bool would_fold = node->op == OP_NEG && node_is_literal(node->operands[0]);
  if (node->op == OP_LITERAL)
    text_print(printer->out, "%s", text_from_float(printer->graph->arena, node->attributes.literal));
  else if (node->op == OP_SIZE)
    print_size(printer, node->attributes.size);
  else if (*ops[node->op].symbol && !would_fold)
    print_operator(printer, node, context);
  else
    print_call(printer, node);
}

static void print_signature(Text *out, const Graph *graph) {
  text_print(out, "graph %s(", graph->name);
  const char *separator = graph->inputs.count > 3 ? ",\n    " : ", ";
  EACH (input, graph->inputs)
    text_print(out, "%s%s%s: %s", input == graph->inputs.items ? "" : separator,
               input->constant                   ? "const "
               : input->role >= ROLE_ACCUMULATOR ? "state "
                                                 : "",
               input->name, node_type_text(graph, input->node));
  text_print(out, ") {\n");
}

void graph_print(Text *out, const Graph *graph, const char *const *names, const char *const *comments) {
  Printer printer = {out, graph, names};
  print_signature(out, graph);
  NodeList live = graph_live_nodes(graph, graph->arena);
  EACH (item, live) {
    const Node *node = *item;
    if (!names[node->id] || node->op == OP_INPUT)
      continue;
    const char *comment = comments ? comments[node->id] : NULL;
    text_print(out, "  %s = ", names[node->id]);
    print_definition(&printer, node, BINDS_COMPARISON);
    text_print(out, "  # %s%s%s\n", node_type_text(graph, node), comment ? ", " : "", comment ? comment : "");
  }
  Text returned = text_new(graph->arena);
  EACH (output, graph->outputs) {
    if (output->overwrites) {
      text_print(out, "  update(%s, ", output->name);
      print_use(&printer, output->node, BINDS_COMPARISON);
      text_print(out, ")\n");
      continue;
    }
    text_join(&returned, ", ", output->name);
    const Node *source = output->node;
    while (source->op == OP_COPY &&
           !text_equal(names[source->id],
                       output->name)) // A returned input cannot be assigned again; compiling copies it anyway.
      source = source->operands[0];
    if (text_equal(names[source->id], output->name) && (source == output->node || source->op == OP_INPUT))
      continue;
    text_print(out, "  %s = ", output->name);
    print_use(&printer, output->node, BINDS_COMPARISON);
    text_print(out, "\n");
  }
  text_print(out, "%s%s%s}\n", returned.length ? "  return " : "", returned.data, returned.length ? "\n" : "");
}
