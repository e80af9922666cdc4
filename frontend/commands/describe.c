// fp8c describe: the compiler's tables and recipes as JSON, so that the Python package needs no copy of them.
#include <string.h>

#include "frontend/commands/commands.h"
#include "frontend/files/json_file.h"
#include "frontend/parser/load.h"

// In the order of fp8c_type, which has no bool.
static void describe_types(cJSON *types) {
  for (DType dtype = 0; dtype < DTYPE_BOOL; dtype++) {
    cJSON *type = json_add_object(types);
    cJSON_AddStringToObject(type, "name", dtypes[dtype].name);
    cJSON_AddStringToObject(type, "torch", dtypes[dtype].torch_name);
    cJSON_AddBoolToObject(type, "wide", dtype_is_wide(dtype));
  }
}

// Finds the recipe's state by training one small linear with it. Each state's name starts with the weight's.
static bool describe_recipe(Context *context, const Module *library, const char *recipe, cJSON *shapes) {
  static const char layer[] = "graph layer(x: f32[M, 128], w: f32[128, 128]) {\n y = linear(x, w)\n return y\n}";
  static const Source source = {"<layer>", layer, sizeof layer - 1, false};
  Elaborator *elaborator = load_graph(context, library, &source, &(Instantiation){.recipe = recipe, .trains = true});
  if (!elaborator || !autodiff(elaborator, library, &(GradientChoices){0}))
    return false;
  EACH (input, elaborator->graph->inputs) {
    if (input->role != ROLE_STATE)
      continue;
    if (strncmp(input->name, "w.", strlen("w.")) != 0)
      return fail(context, "the recipe %s must name its state after the weight, not '%s'", recipe, input->name);
    cJSON *shape = cJSON_AddArrayToObject(shapes, input->name + strlen("w."));
    for (int axis = 0; axis < input->node->shape.rank; axis++)
      cJSON_AddItemToArray(shape, cJSON_CreateNumber((double)input->node->shape.dims[axis].factor));
  }
  return true;
}

bool command_describe(Context *context, const Options *options) {
  (void)options;
  const Module *library = load_library(context);
  if (!library)
    return false;
  cJSON *json = cJSON_CreateObject();
  describe_types(cJSON_AddArrayToObject(json, "types"));
  cJSON *targets = cJSON_AddArrayToObject(json, "targets");
  cJSON *fast_experts = cJSON_AddArrayToObject(json, "fast_experts");
  for (int i = 0; i < TARGET_COUNT; i++) {
    cJSON_AddItemToArray(targets, cJSON_CreateNumber(known_targets[i].architecture));
    if (known_targets[i].capabilities & WGMMA)
      cJSON_AddItemToArray(fast_experts, cJSON_CreateNumber(known_targets[i].architecture));
  }
  cJSON_AddItemToObject(json, "recompute", cJSON_CreateStringArray(recompute_names, RECOMPUTE_COUNT));
  cJSON *recipes = cJSON_AddObjectToObject(json, "recipes");
  EACH (definition, library->definitions) {
    const char *name = (*definition)->name.text;
    if ((*definition)->kind == DEFINITION_RECIPE &&
        !describe_recipe(context, library, name, cJSON_AddObjectToObject(recipes, name))) {
      cJSON_Delete(json);
      return false;
    }
  }
  return json_file_write(context, "-", json);
}
