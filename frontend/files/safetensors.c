#include "frontend/files/safetensors.h"

#include <cjson/cJSON.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "ir/graph/shape.h"
#include "ir/tables/dtype.h"

enum { LENGTH_BYTES = 8, WIDEST_ELEMENT = 8, LARGEST_HEADER = 100 * 1000 * 1000 };

typedef struct {
  Context *context;
  const char *path;
  int64_t data_start, data_bytes;
  Safetensors *index;
} Reader;

const char *stored_tensor_text(Arena *arena, const StoredTensor *tensor) {
  Text sizes = text_new(arena);
  for (int axis = 0; axis < tensor->rank; axis++)
    text_join(&sizes, ", ", arena_format(arena, "%" PRId64, tensor->shape[axis]));
  DType dtype;
  return arena_format(arena, "%s[%s]", dtype_parse(tensor->dtype, &dtype) ? dtypes[dtype].name : tensor->dtype,
                      sizes.data);
}

static bool read_counts(const cJSON *array, int64_t *counts) {
  const cJSON *item;
  cJSON_ArrayForEach(item, array) {
    if (!cJSON_IsNumber(item) || item->valuedouble < 0 || item->valuedouble > 0x1p53 ||
        item->valuedouble != floor(item->valuedouble))
      return false;
    *counts++ = (int64_t)item->valuedouble;
  }
  return cJSON_IsArray(array);
}

static bool check_size(const Reader *reader, const StoredTensor *tensor) {
  DType dtype;
  bool is_known = dtype_parse(tensor->dtype, &dtype);
  if (!is_known && !text_equal(tensor->dtype, STORED_BYTES))
    return true;
  Dim bytes = dim_fixed(is_known ? dtypes[dtype].bytes : 1);
  for (int axis = 0; axis < tensor->rank; axis++)
    bytes = dim_multiply(bytes, dim_fixed(tensor->shape[axis]));
  return bytes.factor == tensor->bytes ||
         fail(reader->context, "%s: tensor '%s' is %s but has %" PRId64 " bytes", reader->path, tensor->name,
              stored_tensor_text(reader->context->arena, tensor), tensor->bytes);
}

static bool add_tensor(Reader *reader, const cJSON *entry) {
  Arena *arena = reader->context->arena;
  const char *dtype = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "dtype"));
  const cJSON *shape = cJSON_GetObjectItemCaseSensitive(entry, "shape");
  const cJSON *offsets = cJSON_GetObjectItemCaseSensitive(entry, "data_offsets");
  int64_t range[2] = {0}, *sizes = NEW_ARRAY(arena, int64_t, cJSON_GetArraySize(shape));
  if (!dtype || !read_counts(shape, sizes) || cJSON_GetArraySize(offsets) != 2 || !read_counts(offsets, range) ||
      range[0] > range[1])
    return fail(reader->context, "%s: tensor '%s' lacks a valid dtype, shape or data_offsets", reader->path,
                entry->string);
  if (range[1] > reader->data_bytes)
    return fail(reader->context, "%s is truncated: tensor '%s' ends %" PRId64 " bytes past the end of the file",
                reader->path, entry->string, range[1] - reader->data_bytes);
  StoredTensor *tensor = NEW(arena, StoredTensor);
  *tensor = (StoredTensor){.name = arena_format(arena, "%s", entry->string),
                           .dtype = arena_format(arena, "%s", dtype),
                           .rank = cJSON_GetArraySize(shape),
                           .shape = sizes,
                           .bytes = range[1] - range[0],
                           .path = reader->path,
                           .offset = reader->data_start + range[0]};
  PUSH(arena, reader->index->tensors, tensor);
  return check_size(reader, tensor);
}

static void add_metadata(const Reader *reader, const cJSON *metadata) {
  Arena *arena = reader->context->arena;
  for (const cJSON *item = cJSON_IsObject(metadata) ? metadata->child : NULL; item; item = item->next)
    if (cJSON_IsString(item))
      table_put(&reader->index->metadata, arena, arena_format(arena, "%s", item->string),
                arena_format(arena, "%s", item->valuestring));
}

static int by_offset(const void *left, const void *right) {
  const StoredTensor *a = *(StoredTensor *const *)left, *b = *(StoredTensor *const *)right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

static bool check_distinct(const Reader *reader) {
  Table *names = &reader->index->by_name;
  const StoredTensor *previous = NULL;
  if (reader->index->tensors.count)
    qsort(reader->index->tensors.items, (size_t)reader->index->tensors.count, sizeof(StoredTensor *), by_offset);
  EACH (item, reader->index->tensors) {
    const StoredTensor *tensor = *item;
    if (table_find(names, tensor->name))
      return fail(reader->context, "%s has two tensors named '%s'", reader->path, tensor->name);
    if (previous && tensor->bytes && tensor->offset < previous->offset + previous->bytes)
      return fail(reader->context, "%s: tensors '%s' and '%s' overlap", reader->path, previous->name, tensor->name);
    table_put(names, reader->context->arena, tensor->name, tensor);
    previous = tensor->bytes ? tensor : previous;
  }
  return true;
}

static bool parse_header(Reader *reader, const char *json, size_t length) {
  const char *end = json;
  cJSON *header = cJSON_ParseWithLengthOpts(json, length, &end, false);
  while (header && end < json + length && (unsigned char)*end <= ' ')
    end++;
  bool ok = (cJSON_IsObject(header) && end == json + length) ||
            fail(reader->context, "%s is not a safetensors file: its header is not a JSON object (see byte %td)",
                 reader->path, LENGTH_BYTES + (header && !cJSON_IsObject(header) ? 0 : end - json));
  for (const cJSON *entry = header ? header->child : NULL; ok && entry; entry = entry->next)
    if (text_equal(entry->string, "__metadata__"))
      add_metadata(reader, entry);
    else
      ok = add_tensor(reader, entry);
  cJSON_Delete(header);
  return ok && check_distinct(reader);
}

// For a file that is not safetensors: what it seems to be, judged by its first bytes.
static const char *known_mistake(const char *start) {
  if (!memcmp(start, LFS_POINTER_START, LENGTH_BYTES))
    return LFS_POINTER_ADVICE;
  if (!memcmp(start, "PK\3\4", 4) || (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5))
    return "is a pickle (torch.save), not a safetensors file; save it with safetensors.torch.save_file";
  return "is not a safetensors file: its header would be larger than the limit of 100 MB";
}

static bool read_header(Reader *reader, FILE *file) {
  Context *context = reader->context;
  struct stat status;
  uint64_t length;
  if (fstat(fileno(file), &status) || !S_ISREG(status.st_mode))
    return fail(context, "%s is not a regular file", reader->path);
  if (fread(&length, LENGTH_BYTES, 1, file) != 1)
    return fail(context, "%s is too short to be a safetensors file", reader->path);
  if (length > LARGEST_HEADER)
    return fail(context, "%s %s", reader->path, known_mistake((const char *)&length));
  reader->data_start = LENGTH_BYTES + (int64_t)length;
  reader->data_bytes = status.st_size - reader->data_start;
  char *json = arena_allocate(context->arena, reader->data_bytes < 0 ? 0 : length);
  if (reader->data_bytes < 0 || fread(json, 1, length, file) != length)
    return fail(context, "%s is truncated: it ends inside its header", reader->path);
  return parse_header(reader, json, length);
}

bool safetensors_index(Context *context, const char *path, Safetensors *index) {
  *index = (Safetensors){0};
  Reader reader = {.context = context, .path = path, .index = index};
  FILE *file = fopen(path, "rbe");
  if (!file)
    return fail(context, "cannot read %s: %s", path, strerror(errno));
  bool ok = read_header(&reader, file);
  fclose(file);
  return ok;
}

bool safetensors_read(Context *context, const StoredTensor *tensor, void *data) {
  FILE *file = fopen(tensor->path, "rbe");
  bool ok = file && !fseeko(file, tensor->offset, SEEK_SET) &&
            fread(data, 1, (size_t)tensor->bytes, file) == (size_t)tensor->bytes;
  if (!ok)
    fail(context, "cannot read tensor '%s' from %s: %s", tensor->name, tensor->path,
         file && feof(file) ? "the file has become shorter" : strerror(errno));
  if (file)
    fclose(file);
  return ok;
}

// cJSON would print a large integer with an exponent, which readers refuse.
static bool add_counts(Arena *arena, cJSON *entry, const char *key, const int64_t *counts, int length) {
  Text text = text_new(arena);
  for (int i = 0; i < length; i++)
    text_join(&text, ",", arena_format(arena, "%" PRId64, counts[i]));
  return cJSON_AddRawToObject(entry, key, arena_format(arena, "[%s]", text.data));
}

// A type that we do not know is aligned as widely as its bytes allow.
static int alignment_of(const StoredTensor *tensor) {
  DType dtype;
  int bytes = WIDEST_ELEMENT;
  while (tensor->bytes % bytes)
    bytes /= 2;
  return dtype_parse(tensor->dtype, &dtype) ? dtypes[dtype].bytes : bytes;
}

// Wider types go first, so that every tensor is aligned to its elements.
bool safetensors_write_header(Context *context, const Output *output, StoredTensor *tensors, int count,
                              const Metadatum *metadata) {
  cJSON *header = cJSON_CreateObject();
  bool ok = header;
  cJSON *notes = metadata ? cJSON_AddObjectToObject(header, "__metadata__") : NULL;
  for (; metadata && metadata->key; metadata++)
    ok = ok && cJSON_AddStringToObject(notes, metadata->key, metadata->value);
  int64_t range[2] = {0};
  for (int alignment = WIDEST_ELEMENT; alignment; alignment /= 2)
    for (StoredTensor *tensor = tensors; tensor < tensors + count; tensor++) {
      if (alignment_of(tensor) != alignment)
        continue;
      cJSON *entry = cJSON_AddObjectToObject(header, tensor->name);
      tensor->offset = range[0] = range[1];
      range[1] += tensor->bytes;
      ok = ok && cJSON_AddStringToObject(entry, "dtype", tensor->dtype) &&
           add_counts(context->arena, entry, "shape", tensor->shape, tensor->rank) &&
           add_counts(context->arena, entry, "data_offsets", range, 2);
    }
  char *json = ok ? cJSON_PrintUnformatted(header) : NULL;
  cJSON_Delete(header);
  if (!json)
    return fail(context, "out of memory");
  uint64_t length = (strlen(json) + LENGTH_BYTES - 1) / LENGTH_BYTES * LENGTH_BYTES;
  fwrite(&length, LENGTH_BYTES, 1, output->stream);
  fprintf(output->stream, "%-*s", (int)length, json);
  cJSON_free(json);
  for (int i = 0; i < count; i++)
    tensors[i].offset += LENGTH_BYTES + (int64_t)length;
  return true;
}

bool safetensors_fill(Context *context, const Output *output, const StoredTensor *tensor, const void *data) {
  return (!fseeko(output->stream, tensor->offset, SEEK_SET) &&
          fwrite(data, 1, (size_t)tensor->bytes, output->stream) == (size_t)tensor->bytes) ||
         fail(context, "cannot write %s: %s", output->path, strerror(errno));
}

// In the file's order, since a pipe cannot seek.
bool safetensors_write(Context *context, const Output *output, StoredTensor *tensors, int count,
                       const Metadatum *metadata) {
  bool ok = safetensors_write_header(context, output, tensors, count, metadata);
  for (int alignment = WIDEST_ELEMENT; ok && alignment; alignment /= 2)
    for (int i = 0; i < count; i++)
      if (alignment_of(&tensors[i]) == alignment)
        fwrite(tensors[i].data, 1, (size_t)tensors[i].bytes, output->stream);
  return ok;
}
