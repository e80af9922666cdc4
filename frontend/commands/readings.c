// fp8c readings: decodes the readings that a program has copied from its own calls of a --check-finite model.
#include "frontend/execution/readings.h"
#include "frontend/commands/commands.h"
#include "frontend/execution/loaded_model.h"
#include "frontend/files/json_file.h"

enum { LARGEST_FILE = 1 << 30 };

static bool print_findings(Context *context, const Options *options, const fp8c_descriptor *descriptor) {
  Binding binding;
  Bytes file;
  if (!binding_start(context, descriptor, options->instantiation.defines, &binding) ||
      !file_read(context, options->inputs.items[0], LARGEST_FILE, &file))
    return false;
  for (int i = 0; i < descriptor->dimension_count; i++)
    if (binding.dimensions[i] < 0)
      return fail_usage(context, "give the call's dimension with -D %s=SIZE", descriptor->dimension_names[i]);
  size_t expected = (size_t)descriptor->probe_count * sizeof(fp8c_reading);
  if (file.bytes != expected)
    return fail(context, "%s has %zu bytes, but this model's readings have %zu", options->inputs.items[0], file.bytes,
                expected);
  NonFinites found =
      readings_find_non_finite(context->arena, descriptor, binding.dimensions, (const fp8c_reading *)file.data);
  cJSON *json = cJSON_CreateArray();
  EACH (finding, found) {
    cJSON *item = json_add_object(json);
    cJSON_AddNumberToObject(item, "probe", finding->probe);
    cJSON_AddStringToObject(item, "what", finding->what);
    cJSON_AddStringToObject(item, "name", descriptor->probes[finding->probe]->value->name);
    cJSON_AddStringToObject(item, "coordinates", finding->coordinates);
  }
  return json_file_write(context, "-", json);
}

bool command_readings(Context *context, const Options *options) {
  if (options->inputs.count != 1)
    return fail_usage(context, "fp8c readings takes a model and one file of its readings");
  LoadedModel loaded;
  bool ok = loaded_model_load(context, options->model, &loaded) && print_findings(context, options, loaded.descriptor);
  loaded_model_close(&loaded);
  return ok;
}
