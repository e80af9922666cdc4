// fp8c eval: the interpreter, with the probes that a compiled model would have.
#include <math.h>

#include "codegen/plan/descriptor.h"
#include "frontend/cli/idle_options.h"
#include "frontend/commands/commands.h"
#include "frontend/execution/binding.h"
#include "frontend/execution/readings.h"
#include "frontend/parser/load.h"
#include "ir/interpreter/interpret.h"
#include "ir/syntax/print.h"

typedef struct {
  float least, most; // Magnitudes.
  fp8c_reading as_cast[DTYPE_COUNT];
} Summary;

typedef struct {
  const Graph *graph;
  Instruments instruments;
  // By node id.
  const char **names;
  bool *meant_infinities, *forward;
  unsigned *cast_to; // A bit for each FP8 type.
  Summary **summaries;
  LIST(const fp8c_probe *) probes;
  LIST(fp8c_reading) readings;
} Prober;

static const Node *unclamped_operand(const Node *cast) {
  const Node *node = cast->operands[0];
  while (node_clamped_operand(node, cast->dtype) >= 0)
    node = node->operands[node_clamped_operand(node, cast->dtype)];
  return node;
}

static void add_probe(Prober *prober, const Node *node, fp8c_probe_kind kind, fp8c_reading reading) {
  const Graph *graph = prober->graph;
  fp8c_entry entry = prober->forward[node->id] ? FP8C_FORWARD : FP8C_BACKWARD;
  PUSH(graph->arena, prober->probes, descriptor_probe(graph, node, prober->names[node->id], kind, entry));
  PUSH(graph->arena, prober->readings, reading);
}

// The interpreter has freed a cast's inputs by the time the cast is seen, so each value is summarised when it is made.
static void summarise(Prober *prober, const Node *node, const float *values, int64_t count) {
  Summary *summary = prober->summaries[node->id] = NEW(prober->graph->arena, Summary);
  summary->least = INFINITY;
  for (const float *value = values; value < values + count; value++) {
    summary->least = op_evaluate(OP_MINIMUM, summary->least, fabsf(*value), 0);
    summary->most = op_evaluate(OP_MAXIMUM, summary->most, fabsf(*value), 0);
    for (DType type = 0; prober->cast_to[node->id] >> type; type++)
      if (prober->cast_to[node->id] >> type & 1) {
        float rounded = dtype_round(type, *value, false);
        summary->as_cast[type].saturated += !isnan(*value) && !isfinite(rounded);
        summary->as_cast[type].flushed += *value != 0 && rounded == 0;
      }
  }
}

static fp8c_reading read_cast(const Prober *prober, const Node *cast, int64_t count) {
  const Node *scaled = unclamped_operand(cast);
  int x = node_scaled_operand(scaled);
  const Summary *scale = x < 0 ? NULL : prober->summaries[scaled->operands[1 - x]->id];
  fp8c_reading reading = prober->summaries[scaled->id]->as_cast[cast->dtype];
  reading.elements = (uint64_t)count;
  reading.amax = prober->summaries[(scale ? scaled->operands[x] : scaled)->id]->most;
  reading.inverse_scale = !count ? 0 : !scale ? 1 : scaled->op == OP_DIV ? scale->most : 1 / scale->least;
  return reading;
}

static bool is_excused(const Prober *prober, const Evaluation *seen, int64_t index) {
  const Node *node = seen->node;
  if (node_class(node) != CLASS_MAP && node->op != OP_CAST)
    return prober->meant_infinities[node->id];
  bool excused = false;
  for (int i = 0; i < node->operand_count; i++)
    excused |= prober->meant_infinities[node->operands[i]->id] && isinf(evaluation_operand(seen, i, index));
  return excused;
}

static void watch(Prober *prober, const Evaluation *seen) {
  fp8c_reading reading = {0};
  for (int64_t i = seen->count - 1; i >= 0; i--)
    if (isnan(seen->values[i]))
      reading.first_nan = ~(uint64_t)i;
    else if (isinf(seen->values[i]) && !is_excused(prober, seen, i))
      reading.first_infinity = ~(uint64_t)i;
  if (reading.first_nan || reading.first_infinity)
    add_probe(prober, seen->node, FP8C_VALUE, reading);
}

static void observe(void *state, const Evaluation *seen) {
  Prober *prober = state;
  const Node *node = seen->node;
  if (prober->instruments.stats)
    summarise(prober, node, seen->values, seen->count);
  if (prober->instruments.stats && node_is_fp8_cast(node))
    add_probe(prober, node, FP8C_CAST, read_cast(prober, node, seen->count));
  if (prober->instruments.check_finite && (node->op == OP_INPUT || node_can_make_non_finite(node)))
    watch(prober, seen);
}

static bool *find_forward_nodes(const Graph *graph) {
  bool *forward = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
  EACH (output, graph->outputs)
    forward[output->node->id] |= output->role == ROLE_OUTPUT || !graph->trains;
  for (int id = graph->nodes.count - 1; id >= 0; id--)
    for (int i = 0; forward[id] && i < graph->nodes.items[id]->operand_count; i++)
      forward[graph->nodes.items[id]->operands[i]->id] = true;
  return forward;
}

static Prober prober_for(const Graph *graph, Instruments instruments) {
  Arena *arena = graph->arena;
  int count = graph->nodes.count;
  Prober prober = {.graph = graph,
                   .instruments = instruments,
                   .names = graph_name_nodes(graph, NULL),
                   .meant_infinities = graph_find_meant_infinities(graph),
                   .forward = find_forward_nodes(graph),
                   .cast_to = NEW_ARRAY(arena, unsigned, count),
                   .summaries = NEW_ARRAY(arena, Summary *, count)};
  EACH (node, graph->nodes)
    if (node_is_fp8_cast(*node))
      prober.cast_to[unclamped_operand(*node)->id] |= 1U << (*node)->dtype;
  return prober;
}

bool command_eval(Context *context, const Options *options) {
  Pipeline pipeline;
  Binding binding;
  if (!load_pipeline(context, options, &pipeline) || !passes_run_for_meaning(&pipeline))
    return false;
  note_idle_graph_options(options, &pipeline);
  fp8c_descriptor *descriptor = descriptor_from_graph(pipeline.graph);
  Prober prober = prober_for(pipeline.graph, options->instruments);
  if (!binding_start(context, descriptor, (DefineList){0}, &binding) ||
      !binding_read_inputs(context, options, &binding) ||
      !graph_interpret(pipeline.graph, binding.dimensions, binding.data, observe, &prober))
    return false;
  descriptor->probes = prober.probes.items;
  descriptor->probe_count = prober.probes.count;
  return readings_report(context, options, descriptor, binding.dimensions, prober.readings.items) &&
         binding_write_outputs(context, options, &binding);
}
