// How a checkpoint stores its scales, and which loader reads them.
#pragma once

#include "frontend/cli/options.h"

// The `quant_method` of config.json. DeepSeek-V3's, "fp8", has only block scales.
typedef enum { METHOD_COMPRESSED_TENSORS, METHOD_FP8 } Method;

typedef struct {
  Granularity granularity;
  Method method;
  bool has_short_block; // Some weight's rows end inside a block of 128.
} Format;
