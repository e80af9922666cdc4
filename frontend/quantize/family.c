#include "frontend/quantize/family.h"

#include <string.h>

static const struct {
  Family family;
  const char *model_types;
} families[] = {
    {{EXPERTS_MERGED, SPELLING_PROJ},
     " afmoe cohere2_moe deepseek_v2 deepseek_v3 deepseek_v32 dots1 ernie4_5_moe exaone_moe flex_olmo glm4_moe"
     " glm4_moe_lite glm4v_moe glm_moe_dsa hunyuan_v1_moe jamba nemotron_h olmoe qwen2_moe qwen3_5_moe_text qwen3_moe"
     " qwen3_next solar_open "},
    {{EXPERTS_MERGED, SPELLING_W123}, " lfm2_moe minimax minimax_m2 mixtral phimoe "},
    {{EXPERTS_AS_LINEARS, SPELLING_PROJ}, " llama4 llama4_text "},
    {{EXPERTS_UNSCALED, SPELLING_PROJ}, " gpt_oss "},
};

Family family_of(Arena *arena, Names model_types) {
  EACH (type, model_types)
    for (int i = 0; i < COUNT_OF(families); i++)
      if (strstr(families[i].model_types, arena_format(arena, " %s ", *type)))
        return families[i].family;
  return (Family){EXPERTS_UNKNOWN, SPELLING_PROJ};
}
