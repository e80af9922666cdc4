// fp8c quantize: the same shards again, with the linear weights in FP8. One tensor is in memory at a time.
#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "frontend/cli/idle_options.h"
#include "frontend/cli/progress.h"
#include "frontend/commands/commands.h"
#include "frontend/files/checkpoint.h"
#include "frontend/files/folder.h"
#include "frontend/files/json_file.h"
#include "frontend/quantize/choose.h"
#include "frontend/quantize/companions.h"
#include "frontend/quantize/config.h"
#include "frontend/quantize/logit_offset.h"
#include "frontend/quantize/weight.h"

typedef struct {
  Context *context;
  const Options *options;
  Checkpoint source;
  Choices choices;
  const char *quantization;
  Staging staging;
  Progress progress;
  cJSON *weight_map;
  int64_t bytes_written;
} Job;

// The entries of a shard's header, and the next one to fill.
typedef struct {
  Output output;
  LIST(StoredTensor) entries;
  const StoredTensor *next;
} ShardWriter;

static void add_entries(const Job *job, ShardWriter *writer, const Choice *choice) {
  Arena *arena = job->context->arena;
  EACH (part, choice->parts) {
    PUSH(arena, writer->entries, choice->encoding == KEPT ? part->tensor : weight_codes_entry(&part->tensor));
    if (choice->encoding == SCALED_FP8)
      PUSH(arena, writer->entries, weight_scales_entry(arena, &part->tensor, job->choices.format));
  }
}

static bool fill_codes(const Job *job, const ShardWriter *writer, const StoredTensor *entry,
                       const QuantizedWeight *weight, Fidelity *total) {
  total->signal += weight->fidelity.signal;
  total->noise += weight->fidelity.noise;
  return safetensors_fill(job->context, &writer->output, entry, weight->codes);
}

static bool write_unscaled(const Job *job, ShardWriter *writer, const StoredTensor *stack, Fidelity *total) {
  const StoredTensor *entry = writer->next++;
  bool ok = true;
  for (int64_t expert = 0; ok && expert < stack->shape[0]; expert++) {
    Arena scratch = arena_scratch(job->context->arena);
    StoredTensor slice = expert_slice(entry, expert);
    QuantizedWeight weight;
    ok = weight_cast_expert(job->context, &scratch, stack, expert, &weight) &&
         fill_codes(job, writer, &slice, &weight, total) && staging_may_go_on(job->context, &job->staging);
    arena_release(&scratch);
  }
  return ok;
}

static bool write_part(const Job *job, ShardWriter *writer, const Part *part, Encoding encoding, Fidelity *total) {
  Context *context = job->context;
  if (encoding == UNSCALED_FP8)
    return write_unscaled(job, writer, &part->tensor, total);
  Arena scratch = arena_scratch(context->arena);
  bool ok;
  if (encoding == SCALED_FP8) {
    QuantizedWeight weight;
    ok = weight_quantize(context, &scratch, part, job->choices.format, &weight) &&
         fill_codes(job, writer, writer->next++, &weight, total) &&
         safetensors_fill(context, &writer->output, writer->next++, weight.scales);
  } else {
    const void *data = part_read(context, &scratch, part);
    ok = data && safetensors_fill(context, &writer->output, writer->next++, data);
  }
  arena_release(&scratch);
  return ok;
}

static bool write_tensor(Job *job, ShardWriter *writer, const Choice *choice) {
  Arena *arena = job->context->arena;
  Fidelity fidelity = {0};
  EACH (part, choice->parts) {
    if (!staging_may_go_on(job->context, &job->staging) || !write_part(job, writer, part, choice->encoding, &fidelity))
      return false;
    progress_advance(&job->progress, (double)part->tensor.bytes);
  }
  if (choice->tensor->rank >= 2)
    progress_print(&job->progress, "%-9s %-20s %s\n",
                   choice->encoding == KEPT ? "kept" : arena_format(arena, "%.1f dB", fidelity_decibels(fidelity)),
                   stored_tensor_text(arena, choice->tensor), choice->tensor->name);
  return staging_may_go_on(job->context, &job->staging);
}

static const char *staged(const Job *job, const char *name) {
  return arena_format(job->context->arena, "%s/%s", job->staging.path, name);
}

static bool write_shard(Job *job, const Choice *choices, int count, const char *name) {
  Context *context = job->context;
  ShardWriter writer = {0};
  assert(choices || !count);
  for (int i = 0; i < count; i++)
    add_entries(job, &writer, &choices[i]);
  Metadatum metadata[] = {{"format", "pt"}, {"quantization_config", job->quantization}, {0}};
  bool ok = output_open(context, staged(job, name), &writer.output) &&
            safetensors_write_header(context, &writer.output, writer.entries.items, writer.entries.count, metadata);
  writer.next = writer.entries.items;
  for (int i = 0; i < count; i++)
    ok = ok && write_tensor(job, &writer, &choices[i]);
  EACH (entry, writer.entries) {
    ok = ok && (cJSON_AddStringToObject(job->weight_map, entry->name, name) || fail(context, "out of memory"));
    job->bytes_written += entry->bytes;
  }
  ok = ok && outputs_commit(context, &writer.output, 1);
  output_abandon(&writer.output);
  return ok;
}

static bool write_text(const Job *job, const char *name, const char *text) {
  return file_write(job->context, staged(job, name), text, strlen(text));
}

static bool write_index(const Job *job) {
  const char *map = json_text(job->context, cJSON_Duplicate(job->weight_map, true));
  return map && write_text(job, USUAL_INDEX,
                           arena_format(job->context->arena,
                                        "{\"metadata\": {\"total_size\": %" PRId64 "}, \"weight_map\": %s}\n",
                                        job->bytes_written, map));
}

static bool write_shards(Job *job) {
  bool ok = true;
  EACH (choice, job->choices.tensors)
    job->progress.total += (double)choice->tensor->bytes;
  const Choice *choices = job->choices.tensors.items;
  EACH (shard, job->source.shards) {
    int count = (*shard)->contents.tensors.count;
    ok = ok && write_shard(job, choices, count, job->source.shards.count == 1 ? USUAL_WEIGHTS : (*shard)->name);
    choices += count;
  }
  progress_erase();
  return ok && (job->source.shards.count == 1 || write_index(job));
}

static bool write_config(const Job *job, const char *wide) {
  Arena *arena = job->context->arena;
  const char *renamed = config_with_weights(arena, wide, job->source.shards.count == 1 ? USUAL_WEIGHTS : USUAL_INDEX);
  return write_text(job, "config.json", config_with_quantization(arena, renamed, job->quantization));
}

// A config.json beside a lone file belongs to it only if that file has the usual name of a model's weights.
static const char *find_config(const Job *job) {
  const char *path = arena_format(job->context->arena, "%sconfig.json", job->source.folder);
  bool belongs = !job->source.is_lone_file || text_equal(job->source.shards.items[0]->name, USUAL_WEIGHTS);
  return belongs && !access(path, F_OK) ? path : NULL;
}

static bool check_target(const Job *job, bool as_file) {
  const char *target = job->options->output;
  if (as_file && job->source.shards.count > 1)
    return fail_usage(job->context, "%s has several shards, so -o must name a folder", job->source.path);
  if (!as_file && checkpoint_is_one_shard(&job->source))
    return fail_usage(job->context, "%s is one shard of several; give its folder", job->source.path);
  return access(target, F_OK) || (!as_file && folder_is_empty(target)) ||
         fail(job->context, "%s already exists; remove it, or choose another name", target);
}

static bool check_not_adapter(const Job *job) {
  const char *config = arena_format(job->context->arena, "%sadapter_config.json", job->source.folder);
  EACH (shard, job->source.shards)
    if (text_starts_with((*shard)->name, "adapter_model") && !access(config, F_OK))
      return fail(job->context,
                  "%s is an adapter, which PEFT cannot load in FP8; quantise its base model, or merge the two first",
                  (*shard)->path);
  return true;
}

static void print_summary(const Job *job) {
  int weights = 0;
  EACH (choice, job->choices.tensors)
    weights += choice->encoding == KEPT ? 0 : choice->parts.count;
  printf("Wrote %s: %d weights in FP8, %.1f MB from %.1f MB.\n", job->options->output, weights,
         (double)job->bytes_written / 1e6, job->progress.total / 1e6);
  fflush(stdout);
  EACH (note, job->choices.notes)
    print_note("%s", *note);
  if (job->options->granularity != SCALE_PER_BLOCK)
    note_idle_option(job->options, "--gpu-only", "it needs --scales=block");
}

bool command_quantize(Context *context, const Options *options) {
  Job job = {.context = context, .options = options};
  bool as_file = text_ends_with(options->output, ".safetensors");
  if (!checkpoint_open_model(context, options->model, &job.source) || !check_target(&job, as_file) ||
      (!as_file && !check_not_adapter(&job)) || !checkpoint_open_whole(context, &job.source))
    return false;
  const char *config_path = find_config(&job);
  WideConfig config;
  if (!config_read_wide(context, config_path, &config) ||
      !choose_weights(context, options, &job.source, config.model_types, config.model_types.count && !as_file,
                      &job.choices) ||
      !logit_offset_check(context, &job.choices) ||
      !(job.quantization = config_quantization(context, job.choices.format, wide_list(context->arena, &job.choices))) ||
      !staging_start(context, options->output, &job.staging))
    return false;
  job.weight_map = cJSON_CreateObject();
  bool ok = (as_file || !config_path || companions_copy(context, &job.source, job.staging.path, &job.choices.notes)) &&
            write_shards(&job) && write_config(&job, config.text);
  cJSON_Delete(job.weight_map);
  if (!staging_finish(context, &job.staging, !ok ? NULL : as_file ? staged(&job, USUAL_WEIGHTS) : job.staging.path))
    return false;
  print_summary(&job);
  return true;
}
