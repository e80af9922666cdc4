#include "codegen/plan/kernel_launch.h"

#include <string.h>

#include "codegen/emit/kernel.h"
#include "codegen/plan/partials.h"
#include "codegen/plan/print.h"
#include "codegen/plan/probes.h"
#include "passes/fusion/gemm_cost.h"

enum { LONGEST_KERNEL_NAME = 40 };

// The largest values come first. Names stop once they would pass `longest` characters.
static const char *written_names(const Planner *planner, const Body *body, const char *separator, size_t longest) {
  Text names = text_new(planner->arena);
  for (int span = SPAN_FULL; span >= SPAN_SCALAR; span--)
    EACH (write, body->writes) {
      const char *name = planner->names[write->node->id];
      if ((int)write->access.span == span && !body_writes_before(body, write) &&
          (!names.length || names.length + strlen(name) < longest))
        text_join(&names, separator, name);
    }
  return names.data;
}

// Kernels that differ only in names are compiled once. `work` is the kernel's text without them.
static int kernel_for(Planner *planner, KernelSpec spec, const char *work, const PlannedLaunch *launch) {
  Arena *arena = planner->arena;
  int *index = table_find(&planner->kernel_by_work, work);
  if (index)
    return *index;
  spec.names = planner->names;
  const Graph *graph = spec.graph;
  const char *name = planner_claim_kernel_name(planner, written_names(planner, spec.body, "_", LONGEST_KERNEL_NAME));
  const char *comment = arena_format(arena, "%s  %s. Reads %s bytes, writes %s.",
                                     position_brief(arena, spec.body->writes.items[0].node->where), launch->name,
                                     traffic_text(graph, launch->reads), traffic_text(graph, launch->writes));
  index = NEW(arena, int);
  *index = planner_add_kernel(planner, name, geometry_threads(&spec.geometry), comment,
                              emit_kernel(arena, &spec, name).text);
  PlannedKernel *kernel = &planner->plan->kernels.items[*index];
  kernel->shared_bytes = spec.geometry.shared_bytes;
  kernel->is_optional = body_can_be_left_to_library(spec.body);
  table_put(&planner->kernel_by_work, arena, work, index);
  return *index;
}

// Whether the kernel just before has left in L2 the end of something large that this one reads.
static bool follows_same_data(const Planner *planner, const Body *body) {
  const Step *previous = planner->previous_kernel;
  if (!previous || previous->body.guard)
    return false;
  EACH (term, body->terms) {
    const NodeList *touched[] = {&previous->reads, &previous->roots};
    for (int list = 0; list < COUNT_OF(touched) && (*term)->kind == TERM_LOAD && (*term)->span == SPAN_FULL; list++)
      EACH (node, *touched[list])
        if (*node == (*term)->node && dim_estimate(node_elements(*node)) >= 1 << 20)
          return true;
  }
  return false;
}

static bool leaves_partials(const Planner *planner, const Write *write) {
  return write->kind == WRITE_FOLDED && !planner->running[write->node->id];
}

static const char *describe_work(const Planner *planner, const Body *body) {
  static const char *const layouts[] = {[LAYOUT_FLAT] = "flat", [LAYOUT_ROWS] = "rows", [LAYOUT_TILES] = "tiles"};
  Arena *arena = planner->arena;
  Shape domain = {2, {body->domain.rows, body->domain.columns}};
  const char *work = body_is_route(body) ? "sorts"
                                         : arena_format(arena, "%s %s", layouts[body->layout],
                                                        shape_text(arena, &domain, &planner->plan->graph->open));
  if (body->batches.factor)
    return arena_format(arena, "%s in %s batches", work, dim_text(arena, body->batches, &planner->plan->graph->open));
  return body->experts ? arena_format(arena, "%s for %d experts", work, body->experts) : work;
}

// Fills in what follows from the body. A GEMM's launch already has the rest.
static PlannedLaunch describe_launch(const Planner *planner, PlannedLaunch launch, const Body *body,
                                     const Geometry *geometry) {
  Arena *arena = planner->arena;
  launch.name = written_names(planner, body, ", ", SIZE_MAX);
  launch.blocks = (Product){geometry->row_blocks, geometry_blocks_across(body, geometry)};
  launch.most_blocks = geometry->most_blocks;
  if (body_is_route(body))
    launch.sorted_rows = size_of_dim(body->domain.rows);
  launch.description = arena_format(arena, "%s%s", launch.tiled ? launch.description : describe_work(planner, body),
                                    body->guard                ? ", leaves at once unless its condition holds"
                                    : body_count_indexed(body) ? ", indexed"
                                                               : "");
  EACH (term, body->terms)
    traffic_add(arena, &launch.reads, term_bytes_read(body, *term));
  EACH (write, body->writes)
    if (!leaves_partials(planner, write))
      traffic_add(arena, &launch.writes, write_bytes(body, write));
    else if (!body_writes_before(body, write))
      PUSH(arena, launch.writes, partial_bytes(body, geometry, write));
  return launch;
}

void planner_add_kernel_launch(Planner *planner, const Step *step, PlannedLaunch launch) {
  const Body *body = &step->body;
  const Graph *graph = planner->plan->graph;
  KernelSpec spec = {.graph = graph,
                     .body = body,
                     .geometry = geometry_choose(body),
                     .in_place = step->phase == PHASE_UPDATE,
                     .pad_columns = planner->schedule->boundaries.storage.pad_columns,
                     .running = planner->running,
                     .needs_value = planner->needs_value,
                     .counted = planner->counted,
                     .meant_infinities = planner->meant_infinities,
                     .instruments = planner->plan->instruments};
  spec.geometry.backwards = !launch.tiled && !body->experts && !spec.geometry.persistent &&
                            !spec.geometry.most_blocks && !planner->previous_went_backwards &&
                            follows_same_data(planner, body);
  launch = describe_launch(planner, launch, body, &spec.geometry);
  KernelText kernel = emit_kernel(planner->arena, &spec, "");
  launch.kernel = kernel_for(planner, spec, kernel.text, &launch);
  if (launch.tiled && body_needs_narrow_twin(body)) {
    KernelSpec twin = spec;
    twin.geometry = geometry_with_narrow_tiles(body);
    launch.tiled->narrow_kernel = kernel_for(planner, twin, emit_kernel(planner->arena, &twin, "").text, &launch);
  }
  EACH (write, body->writes)
    if (leaves_partials(planner, write) && partials_are_the_result(&spec, write))
      planner_share_buffer(planner, write->node, BUFFER_PARTIALS, BUFFER_VALUE);
  planner_bind_buffers(planner, &kernel, &launch);
  if (kernel.probes.count)
    PUSH(planner->arena, launch.buffers, planner_add_probes(planner, kernel.probes));
  planner_bind_dimensions(planner, &launch);
  planner_add_launch(planner, launch);
  EACH (write, body->writes)
    if (leaves_partials(planner, write) && !body_writes_before(body, write) && !partials_are_the_result(&spec, write))
      planner_add_partials_launch(planner, &spec, write);
  planner->previous_went_backwards = spec.geometry.backwards;
}
