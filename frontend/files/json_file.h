// JSON files in and out, through cJSON.
#pragma once

#include <cjson/cJSON.h>

#include "ir/base/file.h"

// The caller deletes the result. NULL after an error.
cJSON *json_file_read_any(Context *context, const char *path, Bytes *text);
// The same, for a file that must hold an object.
cJSON *json_file_read(Context *context, const char *path, Bytes *text);
// Deletes `json`. NULL after an error.
const char *json_text(Context *context, cJSON *json);
// Deletes `json`. The path "-" is standard output.
bool json_file_write(Context *context, const char *path, cJSON *json);
// Appends a new object to the array, and returns it.
cJSON *json_add_object(cJSON *array);
