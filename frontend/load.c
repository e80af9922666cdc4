#include "frontend/load.h"

#include <string.h>

#include "codegen/file.h"
#include "frontend/parse.h"
#include "ir/embed.h"
#include "ir/intrinsics.h"

EMBED(functions_ir, "frontend/library/functions.ir");

const Module *load_library(Context *context) {
  Module *library = module_new(context->arena, intrinsics_module(context));
  Source *source = NEW(context->arena, Source);
  *source = (Source){"<library>", functions_ir, strlen(functions_ir), true};
  return parse_source(context, source, library) ? library : NULL;
}

Graph *load_graph_from_source(Context *context, const Module *library, const Source *source,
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

Graph *load_graph(Context *context, const Module *library, const char *path, const Instantiation *choices) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  Bytes text;
  if (!file_read(context, path, MAX_SOURCE_BYTES, &text))
    return NULL;
  size_t skipped = strncmp(text.data, byte_order_mark, strlen(byte_order_mark)) ? 0 : strlen(byte_order_mark);
  Source *source = NEW(context->arena, Source);
  *source = (Source){path, text.data + skipped, text.bytes - skipped, false};
  return load_graph_from_source(context, library, source, choices);
}
