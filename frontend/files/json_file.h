// A file that holds one JSON object.
#pragma once

#include <cjson/cJSON.h>

#include "ir/base/file.h"

// The caller deletes the result. NULL after an error.
cJSON *json_file_read(Context *context, const char *path, Bytes *text);
// Deletes `json`. NULL after an error.
const char *json_text(Context *context, cJSON *json);
