#include "frontend/quantize/companions.h"

#include <string.h>
#include <unistd.h>

#include "frontend/files/folder.h"
#include "frontend/files/json_file.h"
#include "frontend/quantize/quirks.h"

#define PATTERNS(array) ((Names){(const char **)(array), COUNT_OF(array), 0})

static const char *const weight_files[] = {"*.safetensors", "*.index.json", "*.bin",   "*.pt",   "*.pth", "*.ckpt",
                                           "*.h5",          "*.msgpack",    "*.onnx*", "*.gguf", "*.ot",  "*.tflite"};
// An adapter is applied on top of the model, and its configuration is copied.
static const char *const adapter_files[] = {"adapter_model.*"};
static const char *const tokenizer_folders[] = {"*tokenizer*", "additional_chat_templates"};

static bool check_not_pointer(Context *context, const char *path) {
  char start[sizeof LFS_POINTER_START] = "";
  FILE *file = fopen(path, "rbe");
  bool is_pointer = file && fgets(start, sizeof start, file) && text_equal(start, LFS_POINTER_START);
  if (file)
    fclose(file);
  return !is_pointer || fail(context, "%s %s", path, LFS_POINTER_ADVICE);
}

// Links are followed, since Hugging Face's cache is made of them.
static bool copy_whole(Context *context, const char *from, const char *to) {
  if (!folder_exists(from))
    return check_not_pointer(context, from) && file_copy(context, from, to);
  Names entries;
  bool ok = folder_list(context, from, &entries) && folder_make(context, to);
  for (int i = 0; ok && i < entries.count; i++)
    ok = copy_whole(context, arena_format(context->arena, "%s/%s", from, entries.items[i]),
                    arena_format(context->arena, "%s/%s", to, entries.items[i]));
  return ok;
}

// The subfolders that sentence-transformers' modules.json names.
static bool find_module_folders(Context *context, const Checkpoint *source, Table *folders) {
  const char *path = arena_format(context->arena, "%smodules.json", source->folder);
  if (access(path, F_OK))
    return true;
  Bytes text;
  cJSON *modules = json_file_read_any(context, path, &text);
  if (!modules)
    return false;
  for (const cJSON *module = modules->child; module; module = module->next) {
    const char *folder = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(module, "path"));
    if (folder && text_starts_with(folder, "./"))
      folder += strlen("./");
    if (folder)
      table_put(folders, context->arena, arena_copy(context->arena, folder, strcspn(folder, "/")), path);
  }
  cJSON_Delete(modules);
  return true;
}

bool companions_copy(Context *context, const Checkpoint *source, const char *folder, Names *notes) {
  Arena *arena = context->arena;
  Names entries;
  Table module_folders = {0};
  if (!folder_list(context, *source->folder ? source->folder : ".", &entries) ||
      !find_module_folders(context, source, &module_folders))
    return false;
  Text left_out = text_new(arena);
  EACH (entry, entries) {
    const char *path = arena_format(arena, "%s%s", source->folder, *entry);
    if (text_equal(*entry, "config.json") || checkpoint_reads(source, path))
      continue;
    bool is_wanted =
        folder_exists(path)
            ? table_find(&module_folders, *entry) || patterns_match(PATTERNS(tokenizer_folders), *entry)
            : !patterns_match(PATTERNS(weight_files), *entry) || patterns_match(PATTERNS(adapter_files), *entry);
    if (!is_wanted)
      text_join(&left_out, ", ", *entry);
    else if (!copy_whole(context, path, arena_format(arena, "%s/%s", folder, *entry)))
      return false;
  }
  if (left_out.length)
    PUSH(arena, *notes, arena_format(arena, "left out: %s", left_out.data));
  return true;
}
