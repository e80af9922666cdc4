#include "frontend/load.h"

#include <string.h>

#include "codegen/file.h"
#include "frontend/parse.h"
#include "ir/embed.h"
#include "ir/intrinsics.h"

EMBED(functions_ir, "frontend/library/functions.ir");
EMBED(gradients_ir, "frontend/library/gradients.ir");
EMBED(recipes_ir, "frontend/library/recipes.ir");

const Module *load_library(Context *context) {
  const char *names[] = {"<functions>", "<gradients>", "<recipes>"},
             *texts[] = {functions_ir, gradients_ir, recipes_ir};
  Module *library = module_new(context->arena, intrinsics_module(context));
  for (int i = 0; i < COUNT_OF(texts); i++) {
    Source *source = NEW(context->arena, Source);
    *source = (Source){names[i], texts[i], strlen(texts[i]), true};
    if (!parse_source(context, source, library))
      return NULL;
  }
  return library;
}

Elaborator *load_graph_from_source(Context *context, const Module *library, const Source *source,
                                   const Instantiation *choices) {
  Module *module = module_new(context->arena, library);
  if (!library || !parse_source(context, source, module))
    return NULL;
  if (module->rules.count) {
    fail_at(context, module->rules.items[0].name.where, "a model cannot have rules of its own yet");
    return NULL;
  }
  return graph_instantiate(context, source, module, choices);
}

Elaborator *load_graph(Context *context, const Module *library, const char *path, const Instantiation *choices) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  Bytes text;
  if (!file_read(context, path, MAX_SOURCE_BYTES, &text))
    return NULL;
  size_t skipped = strncmp(text.data, byte_order_mark, strlen(byte_order_mark)) ? 0 : strlen(byte_order_mark);
  Source *source = NEW(context->arena, Source);
  *source = (Source){path, text.data + skipped, text.bytes - skipped, false};
  return load_graph_from_source(context, library, source, choices);
}

bool load_pipeline(Context *context, const Options *options, Pipeline *pipeline) {
  *pipeline = (Pipeline){.choices = &options->passes, .library = load_library(context), .parse = parse_source};
  pipeline->elaborator = load_graph(context, pipeline->library, options->model, &options->instantiation);
  pipeline->graph = pipeline->elaborator ? pipeline->elaborator->graph : NULL;
  return pipeline->graph;
}
