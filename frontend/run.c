// fp8c run and fp8c eval
#include <inttypes.h>

#include "codegen/descriptor.h"
#include "codegen/file.h"
#include "frontend/commands.h"
#include "frontend/load.h"
#include "frontend/loaded_model.h"
#include "ir/interpret.h"

static bool run_once(LoadedModel *loaded, const Binding *binding) {
  fp8c_call call;
  if (!loaded_model_open(loaded) || !loaded_model_prepare_call(loaded, binding, &call) ||
      !loaded_model_step(loaded, call))
    return false;
  uint64_t fallbacks = loaded->descriptor->fallback_gemms(loaded->model);
  if (fallbacks)
    fprintf(stderr, "fp8c: note: cuBLASLt refused %" PRIu64 " of the GEMMs, so a much slower kernel ran them\n",
            fallbacks);
  return loaded_model_fetch_outputs(loaded, &call, binding);
}

bool command_run(Context *context, const Options *options) {
  LoadedModel loaded;
  Binding binding;
  bool ok = loaded_model_load(context, options->model, &loaded) &&
            binding_start(context, loaded.descriptor, options->instantiation.defines, &binding) &&
            binding_read_inputs(context, options, &binding) && run_once(&loaded, &binding);
  loaded_model_close(&loaded);
  return ok && binding_write_outputs(context, options, &binding);
}

bool command_eval(Context *context, const Options *options) {
  Pipeline pipeline;
  Binding binding;
  return load_pipeline(context, options, &pipeline) && passes_run_for_meaning(&pipeline) &&
         binding_start(context, descriptor_from_graph(pipeline.graph), (DefineList){0}, &binding) &&
         binding_read_inputs(context, options, &binding) &&
         graph_interpret(pipeline.graph, binding.dimensions, binding.data) &&
         binding_write_outputs(context, options, &binding);
}
