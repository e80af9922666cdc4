#include "frontend/quantize/quirks.h"

#include <fnmatch.h>
#include <string.h>

#define ANY_MODEL NULL
#define CONV1D_MODELS "decision_transformer gpt-sw3 gpt2 imagegpt openai-gpt"

// clang-format off
static const struct {
  Quirk quirk;
  const char *model_types, *words;
} rows[] = {
  {QUIRK_USUALLY_WIDE, ANY_MODEL, "*embed* *wte *wpe *shared *_bias *norm* *head output *classifier *score"},
  {QUIRK_USUALLY_WIDE, ANY_MODEL, "*predictions.decoder *lm_head.decoder *lm_head.out_proj *lm_heads.? *pred_layer.proj"},
  {QUIRK_USUALLY_WIDE, ANY_MODEL, "lm_loss output_projection vocab_projector"},
  {QUIRK_USUALLY_WIDE, "canary cohere_asr cohere_asr_v2 moonshine whisper", "proj_out log_softmax.*"},
  {QUIRK_USUALLY_WIDE, "modernbert modernbert-decoder ultravbert", "decoder"},
  {QUIRK_USUALLY_WIDE, "ultrabert", "head.*"},
  {QUIRK_USUALLY_WIDE, "granite_speech5_ctc", "encoder.out"},
  {QUIRK_USUALLY_WIDE, "zamba zamba2", "*.shared_transf*"},
  {QUIRK_PLAIN_LINEAR, "dbrx", "*.norm_attn_norm.attn.*"},
  {QUIRK_PLAIN_LINEAR, "hy_v4 hy_v4_vl_text", "*.linear_gate"},
  {QUIRK_ROUTER,       ANY_MODEL, "*.gate *.gate.wg *_gate *router*"},

  {QUIRK_TOWER, ANY_MODEL, "vision_tower vision_model vision_encoder visual image_tower video_tower vision_backbone vpm"},
  {QUIRK_TOWER, ANY_MODEL, "high_res_vision_model visual_tokenizer audio_tower multi_modal_projector mm_projector mlp1"},
  {QUIRK_TOWER, ANY_MODEL, "vision_adapter vision_projection visual_projection connector aligner qformer"},
  {QUIRK_TOWER, "hunyuan_vl hy_v4_vl", "vit"},
  {QUIRK_TOWER, "unlimited_ocr deepseek_ocr2", "sam_model projector"},

  {QUIRK_UNSEEN, ANY_MODEL, "decoder embed_out lm_head output_projection proj_out router"},
  {QUIRK_UNSEEN, ANY_MODEL, "generator_lm_head lm_head.out_proj lm_loss pred_layer.proj vocab_projector"},
  {QUIRK_UNSEEN, "bark", "lm_heads.#"},
  {QUIRK_UNSEEN, "neomme", "unembedding_projection"},
  {QUIRK_UNSEEN, "radio", "patch_projection"},
  {QUIRK_UNSEEN, "axk2", "mlp.fc1 mlp.fc2"},
  {QUIRK_UNSEEN, "ergo", "gate.linear shared_experts.up_proj shared_experts.down_proj"},
  {QUIRK_UNSEEN, "granite_speech5_ctc", "ctc_head"},
  {QUIRK_UNSEEN, "inkling2_text inkling2_loop_text", "sconv.weight_proj"},
  {QUIRK_UNSEEN, "ovis2_5", "visual_embeddings_table"},
  {QUIRK_UNSEEN, "tipsv2_text_model", "q_proj k_proj v_proj"},

  {QUIRK_NOT_LINEAR, ANY_MODEL, "*embed_tokens *embed_in *embed_positions *embedding *embeddings *wte *wpe *shared *_bias"},
  {QUIRK_NOT_LINEAR, ANY_MODEL, "*_emb *_token *.mask_tokens *.codebook *.reference_points *.queries_features *.query_feat"},
  {QUIRK_NOT_LINEAR, "ovis2_5", "vte"},
  {QUIRK_NOT_LINEAR, "ctrl", "w *.w"},
  {QUIRK_NOT_LINEAR, "clvp " CONV1D_MODELS, "*.c_attn *.q_attn *.c_fc *.c_proj"},

  {QUIRK_RENAMED_HEAD, "gpt_neox", "embed_out"},
  {QUIRK_RENAMED_HEAD, "ergo mistral_large4", "output"},
  {QUIRK_RENAMED_HEAD, "deepseek_v4 ultravbert", "head head.decoder"},
  {QUIRK_RENAMED_HEAD, "inkling_mm_model inkling2 inkling2_text inkling2_loop", "*.unembed"},
  {QUIRK_RENAMED_HEAD, "cohere_asr", "log_softmax.*"},

  {QUIRK_SPLIT_ON_LOADING, "nomic_bert jina_embeddings_v3", "*.Wqkv"},
  {QUIRK_SPLIT_ON_LOADING, "gte", "*.qkv_proj *.up_gate_proj"},
  {QUIRK_SPLIT_ON_LOADING, "param2moe sarvam_moe", "*.query_key_value"},
  {QUIRK_SPLIT_ON_LOADING, "hrm_text", "*.gqkv_proj *.gate_up_proj"},
  {QUIRK_SPLIT_ON_LOADING, "molmo2_text molmo3_text", "*.att_proj *.ff_proj"},
  {QUIRK_SPLIT_ON_LOADING, "lara_mini", "*.linear_attn.in_proj"},
  {QUIRK_SPLIT_ON_LOADING, "qianfan_ocr radio tipsv2_vision_model", "*.attn.qkv"},
  {QUIRK_SPLIT_ON_LOADING, "dinov2 dinov2_with_registers sapiens2 tipsv2_vision_model", "*.weights_in *.w12"},
  {QUIRK_REQUIRED, "dinov2 dinov2_with_registers", "*.weights_in.weight"},

  {QUIRK_NO_FP8_MODULE, ANY_MODEL, "*.dt_proj *.DenseReluDense.wo *.indexer.weights_proj"},
  {QUIRK_NO_FP8_MODULE, "nllb-moe seamless_m4t seamless_m4t_v2", "*.fc2"},
  {QUIRK_NO_FP8_MODULE, "deepseek_v4", "*.compressor.* *.indexer.*"},
  {QUIRK_NO_FP8_MODULE, "hy_v4 hy_v4_vl", "*lm_head"},
  {QUIRK_NO_FP8_MODULE, "inkling2_loop_text", "*_message_gate.down_proj"},
  {QUIRK_NO_FP8_MODULE, "nemotron_h", "*.experts *.experts.*"},
  {QUIRK_NO_FP8_MODULE, "qwen4_moe_text", "*.block_inject_weight"},
  {QUIRK_NO_FP8_MODULE, "wavlm", "*.attention.*_proj"},

  // That method takes any tensor named `scale` for a weight's scales.
  {QUIRK_ONLY_AS_COMPRESSED, ANY_MODEL, "*.scale"},
  {QUIRK_ONLY_AS_COMPRESSED, "falcon", "*.query_key_value.weight"},
  {QUIRK_ONLY_AS_COMPRESSED, "unlimited_ocr", "*.qkv_proj.weight"},
  {QUIRK_ONLY_AS_COMPRESSED, "nllb-moe switch_transformers", "*.experts.*"},

  // ctrl's positions then stay in f32. hy_v4 keeps each tensor with `scale` in its name in f32, and weights follow.
  {QUIRK_COMPRESSED_IN_F32, "ctrl hy_v4 hy_v4_vl", "*"},

  {QUIRK_ALREADY_QUANTISED, ANY_MODEL, "*.qweight *.weight_packed *.weight.absmax *.SCB *.experts.*_proj_blocks"},
  {QUIRK_HEAD, ANY_MODEL, "*lm_head.weight embed_out.weight *embed_tokens.weight *embed_in.weight *wte.weight *word_embeddings.weight"},
  {QUIRK_FINAL_BIAS, ANY_MODEL, "*[!0-9].final_layer_norm.bias *[!0-9].final_layernorm.bias *ln_f.bias *norm_f.bias model.norm.bias"},
};

static const struct {
  const char *model_types, *cause;
} refusals[] = {
  {CONV1D_MODELS, "keeps its weights in Conv1D modules, which transformers cannot load in FP8"},
  {"ibert", "keeps its weights in QuantLinear modules, which transformers cannot load in FP8"},
};
// clang-format on

static bool lists(const char *list, char separator, const char *word) {
  size_t length = strlen(word);
  for (const char *at = list; length && (at = strstr(at, word)); at++)
    if ((at == list || at[-1] == separator) && (!at[length] || at[length] == separator))
      return true;
  return false;
}

Quirks quirks_of(Arena *arena, Names model_types) {
  Quirks quirks = {0};
  for (int i = 0; i < COUNT_OF(rows); i++) {
    bool applies = rows[i].model_types == ANY_MODEL;
    EACH (type, model_types)
      applies = applies || lists(rows[i].model_types, ' ', *type);
    char *words = arena_format(arena, "%s", applies ? rows[i].words : ""), *rest;
    for (const char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
      PUSH(arena, quirks.of[rows[i].quirk], word);
  }
  return quirks;
}

const char *quirks_refusal(const char *model_type) {
  for (int i = 0; i < COUNT_OF(refusals); i++)
    if (lists(refusals[i].model_types, ' ', model_type))
      return refusals[i].cause;
  return NULL;
}

bool quirks_is_router(const Quirks *quirks, const char *module) {
  return patterns_match(quirks->of[QUIRK_ROUTER], module) && !patterns_match(quirks->of[QUIRK_PLAIN_LINEAR], module);
}

bool patterns_match(Names patterns, const char *name) {
  EACH (pattern, patterns)
    if (!fnmatch(*pattern, name, 0))
      return true;
  return false;
}

const char *module_of(Arena *arena, const char *tensor_name) {
  const char *dot = strrchr(tensor_name, '.');
  return dot ? arena_copy(arena, tensor_name, (size_t)(dot - tensor_name)) : tensor_name;
}

const char *part_among(Names words, const char *name) {
  EACH (word, words)
    if (lists(name, '.', *word))
      return *word;
  return NULL;
}
