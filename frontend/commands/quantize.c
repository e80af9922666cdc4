// fp8c quantize: the same shards again, with the linear weights in FP8. One tensor is in memory at a time.
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "frontend/cli/progress.h"
#include "frontend/commands/commands.h"
#include "frontend/files/checkpoint.h"
#include "frontend/files/folder.h"
#include "frontend/files/json_file.h"
#include "frontend/quantize/config.h"
#include "frontend/quantize/weight.h"

#define LONE_SHARD "model.safetensors"

// Matrices that are not a linear's weight, or that published checkpoints keep wide: embeddings, heads and routers.
static const char *const usually_wide[] = {
    "*embed*",     "*wte",   "*wpe",   "*shared", "*_bias",  "*norm*", "*head", "output", "*predictions.decoder",
    "*classifier", "*score", "*.gate", "*_gate",  "*router*"};
static const char *const other_weights[] = {"config.json", "*.safetensors", "*.index.json", "*.bin",     "*.pt",
                                            "*.pth",       "*.ckpt",        "*.h5",         "*.msgpack", "*.onnx*",
                                            "*.gguf",      "*.ot",          "*.tflite"};

typedef struct {
  Context *context;
  const Options *options;
  Checkpoint source;
  Table chosen; // By weight.
  Names wide_modules;
  const char *quantization;
  Staging staging;
  Progress progress;
  cJSON *weight_map;
  int64_t bytes_written;
} Job;

static bool matches_any(const char *const *patterns, int count, const char *name) {
  for (int i = 0; i < count; i++)
    if (!fnmatch(patterns[i], name, 0))
      return true;
  return false;
}

static const char *module_of(Arena *arena, const StoredTensor *tensor) {
  const char *dot = strrchr(tensor->name, '.');
  return dot ? arena_copy(arena, tensor->name, (size_t)(dot - tensor->name)) : tensor->name;
}

static bool is_named_by(Arena *arena, Names patterns, const StoredTensor *tensor) {
  return matches_any(patterns.items, patterns.count, tensor->name) ||
         matches_any(patterns.items, patterns.count, module_of(arena, tensor));
}

static bool is_wanted(const Job *job, const StoredTensor *tensor) {
  Arena *arena = job->context->arena;
  DType dtype;
  if (tensor->rank != 2 || !tensor->bytes || !text_ends_with(tensor->name, ".weight") ||
      !dtype_parse(tensor->dtype, &dtype) || !dtype_is_wide(dtype) ||
      is_named_by(arena, job->options->excluded, tensor))
    return false;
  return job->options->included.count ? is_named_by(arena, job->options->included, tensor)
                                      : !matches_any(usually_wide, COUNT_OF(usually_wide), module_of(arena, tensor));
}

static bool consider(Job *job, const StoredTensor *tensor) {
  Arena *arena = job->context->arena;
  DType dtype;
  job->progress.total += (double)tensor->bytes;
  if (dtype_parse(tensor->dtype, &dtype) && dtype_is_fp8(dtype))
    return fail(job->context, "%s: '%s' is already FP8", tensor->path, tensor->name);
  if (!is_wanted(job, tensor)) {
    if (tensor->rank >= 2 && !text_equal(tensor->name, "lm_head.weight"))
      PUSH(arena, job->wide_modules, module_of(arena, tensor));
    return true;
  }
  table_put(&job->chosen, arena, tensor->name, tensor);
  const StoredTensor *clash;
  const char *scales = weight_scales_entry(arena, tensor, job->options->granularity).name;
  return checkpoint_find(job->context, &job->source, scales, &clash) &&
         (!clash || fail(job->context, "%s already has a tensor '%s'", clash->path, scales));
}

// A mistyped pattern would silently change what is quantised.
static bool check_patterns_match(const Job *job, Names patterns) {
  EACH (pattern, patterns) {
    bool matches = false;
    EACH (shard, job->source.shards)
      EACH (tensor, (*shard)->contents.tensors)
        matches = matches || is_named_by(job->context->arena, (Names){pattern, 1, 1}, *tensor);
    if (!matches)
      return fail(job->context, "'%s' matches no tensor or module of %s; use * for a part of a name", *pattern,
                  job->source.path);
  }
  return true;
}

// Loaders assume that a linear is in FP8 unless it is listed as wide. A head that is tied to the embedding is in no
// file, and a router may be renamed on loading, so these are listed by pattern.
static void list_unseen_modules(Job *job) {
  static const char *const names[] = {"decoder", "embed_out", "lm_head", "output_projection", "proj_out", "router"};
  Arena *arena = job->context->arena;
  Text alternatives = text_new(arena);
  for (int i = 0; i < COUNT_OF(names); i++) {
    const char *ending = arena_format(arena, "%s.weight", names[i]);
    bool is_chosen = false;
    EACH (shard, job->source.shards)
      EACH (tensor, (*shard)->contents.tensors)
        is_chosen |= text_ends_with((*tensor)->name, ending) && table_find(&job->chosen, (*tensor)->name);
    if (!is_chosen)
      text_join(&alternatives, "|", names[i]);
  }
  if (!table_find(&job->chosen, "lm_head.weight"))
    PUSH(arena, job->wide_modules, "lm_head");
  if (alternatives.length && job->options->granularity != SCALE_PER_BLOCK)
    PUSH(arena, job->wide_modules, arena_format(arena, "re:(.*[.])?(%s)$", alternatives.data));
}

static bool choose_weights(Job *job) {
  EACH (shard, job->source.shards)
    EACH (tensor, (*shard)->contents.tensors)
      if (!consider(job, *tensor))
        return false;
  list_unseen_modules(job);
  return check_patterns_match(job, job->options->included) && check_patterns_match(job, job->options->excluded) &&
         (job->chosen.count ||
          fail(job->context, "%s has no weight to quantise: a wide matrix named *.weight that the filter takes",
               job->source.path));
}

// Writes the entry for `tensor`, and after a quantised weight's, the entry for its scales.
static bool write_tensor(Job *job, const Output *output, const StoredTensor *tensor, const StoredTensor *entry) {
  Context *context = job->context;
  Arena scratch = arena_scratch(context->arena);
  QuantizedWeight weight;
  bool ok, quantises = table_find(&job->chosen, tensor->name);
  if (quantises) {
    ok = weight_quantize(context, &scratch, tensor, job->options->granularity, &weight) &&
         safetensors_fill(context, output, entry, weight.codes) &&
         safetensors_fill(context, output, entry + 1, weight.scales);
  } else {
    void *data = arena_allocate(&scratch, (size_t)tensor->bytes);
    ok = safetensors_read(context, tensor, data) && safetensors_fill(context, output, entry, data);
  }
  progress_advance(&job->progress, (double)tensor->bytes);
  if (ok && (quantises || tensor->rank >= 2))
    progress_print(&job->progress, "%-9s %-20s %s\n",
                   quantises ? arena_format(&scratch, "%.1f dB", weight.decibels) : "kept",
                   stored_tensor_text(&scratch, tensor), tensor->name);
  arena_release(&scratch);
  return ok && staging_may_go_on(context, &job->staging);
}

static const char *staged(const Job *job, const char *name) {
  return arena_format(job->context->arena, "%s/%s", job->staging.path, name);
}

static bool write_shard(Job *job, const Shard *shard, const char *name) {
  Context *context = job->context;
  LIST(StoredTensor) entries = {0};
  EACH (tensor, shard->contents.tensors) {
    PUSH(context->arena, entries, **tensor);
    if (table_find(&job->chosen, (*tensor)->name)) {
      entries.items[entries.count - 1].dtype = dtypes[DTYPE_E4M3].safetensors_name;
      entries.items[entries.count - 1].bytes = (*tensor)->shape[0] * (*tensor)->shape[1];
      PUSH(context->arena, entries, weight_scales_entry(context->arena, *tensor, job->options->granularity));
    }
  }
  Metadatum metadata[] = {{"format", "pt"}, {"quantization_config", job->quantization}, {0}};
  Output output;
  bool ok = output_open(context, staged(job, name), &output) &&
            safetensors_write_header(context, &output, entries.items, entries.count, metadata);
  const StoredTensor *next = entries.items;
  EACH (tensor, shard->contents.tensors) {
    ok = ok && write_tensor(job, &output, *tensor, next);
    next += table_find(&job->chosen, (*tensor)->name) ? 2 : 1;
  }
  EACH (entry, entries) {
    ok = ok && (cJSON_AddStringToObject(job->weight_map, entry->name, name) || fail(context, "out of memory"));
    job->bytes_written += entry->bytes;
  }
  ok = ok && outputs_commit(context, &output, 1);
  output_abandon(&output);
  return ok;
}

static bool write_text(const Job *job, const char *name, const char *text) {
  return file_write(job->context, staged(job, name), text, strlen(text));
}

static bool write_index(const Job *job) {
  const char *map = json_text(job->context, cJSON_Duplicate(job->weight_map, true));
  return map && write_text(job, LONE_SHARD ".index.json",
                           arena_format(job->context->arena,
                                        "{\"metadata\": {\"total_size\": %" PRId64 "}, \"weight_map\": %s}\n",
                                        job->bytes_written, map));
}

static bool check_not_pointer(Context *context, const char *path) {
  char start[sizeof LFS_POINTER_START] = "";
  FILE *file = fopen(path, "rbe");
  bool is_pointer = file && fgets(start, sizeof start, file) && text_equal(start, LFS_POINTER_START);
  if (file)
    fclose(file);
  return !is_pointer || fail(context, "%s %s", path, LFS_POINTER_ADVICE);
}

// The tokenizer, the licence and the like.
static bool copy_companions(const Job *job) {
  Context *context = job->context;
  Names files;
  bool ok = folder_list_files(context, *job->source.folder ? job->source.folder : ".", &files);
  EACH (file, files) {
    const char *path = arena_format(context->arena, "%s%s", job->source.folder, *file);
    if (ok && !matches_any(other_weights, COUNT_OF(other_weights), *file))
      ok = check_not_pointer(context, path) && file_copy(context, path, staged(job, *file));
  }
  return ok;
}

static bool write_shards(Job *job) {
  bool ok = true;
  EACH (shard, job->source.shards)
    ok = ok && write_shard(job, *shard, job->source.shards.count == 1 ? LONE_SHARD : (*shard)->name);
  progress_erase();
  return ok && (job->source.shards.count == 1 || write_index(job));
}

// A config.json beside a lone file belongs to it only if that file has the usual name of a model's weights.
static const char *find_config(const Job *job) {
  const char *path = arena_format(job->context->arena, "%sconfig.json", job->source.folder);
  bool belongs = !job->source.is_lone_file || text_equal(job->source.shards.items[0]->name, LONE_SHARD);
  return belongs && !access(path, F_OK) ? path : NULL;
}

static bool check_target(const Job *job, bool as_file) {
  const char *target = job->options->output;
  if (as_file && job->source.shards.count > 1)
    return fail_usage(job->context, "%s has several shards, so -o must name a folder", job->source.path);
  if (!as_file && job->source.is_lone_file && !fnmatch("*[0-9]-of-[0-9]*", job->source.shards.items[0]->name, 0))
    return fail_usage(job->context, "%s is one shard of several; give its folder", job->source.path);
  return access(target, F_OK) || (!as_file && folder_is_empty(target)) ||
         fail(job->context, "%s already exists; remove it, or choose another name", target);
}

bool command_quantize(Context *context, const Options *options) {
  Job job = {.context = context, .options = options};
  bool as_file = text_ends_with(options->output, ".safetensors");
  if (!checkpoint_open(context, options->model, &job.source) || !check_target(&job, as_file) ||
      !checkpoint_open_whole(context, &job.source))
    return false;
  const char *config_path = find_config(&job), *config = config_read_wide(context, config_path);
  if (!config || !choose_weights(&job) ||
      !(job.quantization = config_quantization(context, options->granularity, job.wide_modules)) ||
      !staging_start(context, options->output, &job.staging))
    return false;
  job.weight_map = cJSON_CreateObject();
  bool ok = (as_file || !config_path || copy_companions(&job)) && write_shards(&job) &&
            write_text(&job, "config.json", config_with_quantization(context->arena, config, job.quantization));
  cJSON_Delete(job.weight_map);
  if (!staging_finish(context, &job.staging, !ok ? NULL : as_file ? staged(&job, LONE_SHARD) : job.staging.path))
    return false;
  printf("Wrote %s: %zu weights in FP8, %.1f MB from %.1f MB.\n", options->output, job.chosen.count,
         (double)job.bytes_written / 1e6, job.progress.total / 1e6);
  return true;
}
