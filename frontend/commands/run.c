// fp8c run
#include <inttypes.h>

#include "frontend/commands/commands.h"
#include "frontend/execution/loaded_model.h"
#include "frontend/execution/readings.h"
#include "ir/base/file.h"

static bool run_once(LoadedModel *loaded, const Options *options, const Binding *binding) {
  fp8c_call call;
  if (!loaded_model_open(loaded) || !loaded_model_prepare_call(loaded, binding, &call) ||
      !loaded_model_step(loaded, call))
    return false;
  uint64_t fallbacks = loaded->descriptor->fallback_gemms(loaded->model);
  if (fallbacks)
    print_note("cuBLASLt refused %" PRIu64 " of the GEMMs, so a much slower kernel ran them", fallbacks);
  fp8c_reading *readings = NEW_ARRAY(loaded->context->arena, fp8c_reading, loaded->descriptor->probe_count);
  return loaded_model_fetch_outputs(loaded, &call, binding, readings) &&
         readings_report(loaded->context, options, loaded->descriptor, binding->dimensions, readings);
}

bool command_run(Context *context, const Options *options) {
  LoadedModel loaded;
  Binding binding;
  bool ok = loaded_model_load(context, options->model, &loaded) &&
            binding_start(context, loaded.descriptor, options->instantiation.defines, &binding) &&
            binding_read_inputs(context, options, &binding) && run_once(&loaded, options, &binding);
  loaded_model_close(&loaded);
  return ok && binding_write_outputs(context, options, &binding);
}
