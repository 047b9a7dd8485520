/* Writes a vocabulary as GGUF's keys. */
#include "model/export/vocabulary.h"

#include "model/export/pre_tokenizer.h"

static void set_merges(GgufMetadata *metadata, const GArray *merges)
{
    g_autofree GgufString *texts = g_new(GgufString, merges->len);
    for (guint i = 0; i < merges->len; i++)
        texts[i] = g_array_index(merges, BpeMerge, i).text;
    gguf_set_strings(metadata, "tokenizer.ggml.merges", texts, merges->len);
}

static void set_normal_form(Export *export, Settings *details)
{
    static const char *const forms[] = {[G_NORMALIZE_NFD] = "NFD",
                                        [G_NORMALIZE_NFC] = "NFC",
                                        [G_NORMALIZE_NFKD] = "NFKD",
                                        [G_NORMALIZE_NFKC] = "NFKC"};
    for (size_t i = 0; details && i < G_N_ELEMENTS(forms); i++) {
        if (tokenizer_step(details, "normalizer", forms[i])) {
            export->normalizes = true;
            export->normal_form = (GNormalizeMode)i;
        }
    }
}

void vocabulary_export(const Vocabulary *vocabulary, Export *export)
{
    GgufMetadata *metadata = export->metadata;
    const char *pre_tokenizer = vocabulary->pre_tokenizer;
    const char *usual_kind = vocabulary->byte_level ? "gpt2" : "llama";
    gguf_set_string(metadata, "tokenizer.ggml.model",
                    vocabulary->merging_kind ? vocabulary->merging_kind : usual_kind);
    gguf_set_string(metadata, "tokenizer.ggml.pre", pre_tokenizer ? pre_tokenizer : "default");
    if (!pre_tokenizer)
        export->pre_tokenizer_problem = g_strdup_printf(
            "%s: splits text in a way that matches no known pre-tokenizer of llama.cpp's; name the "
            "nearest with --pre-tokenizer, such as gpt-2, llama-bpe or qwen2",
            vocabulary->tables->path);
    set_normal_form(export, vocabulary->details);

    uint32_t count = vocabulary->count;
    g_autofree GgufString *texts = g_new(GgufString, count);
    g_autofree int32_t *types = g_new(int32_t, count);
    g_autofree float *scores = g_new(float, count);
    for (uint32_t id = 0; id < count; id++) {
        texts[id] = vocabulary->tokens[id].text;
        types[id] = (int32_t)vocabulary->tokens[id].type;
        scores[id] = vocabulary->tokens[id].score;
    }
    gguf_set_strings(metadata, "tokenizer.ggml.tokens", texts, count);
    gguf_set_numbers(metadata, "tokenizer.ggml.token_type", GGUF_I32, types, count);
    if (vocabulary->byte_level || vocabulary->merging_kind)
        set_merges(metadata, vocabulary->tables->merges);
    if (!vocabulary->byte_level) {
        gguf_set_numbers(metadata, "tokenizer.ggml.scores", GGUF_F32, scores, count);
        gguf_set_bool(metadata, "tokenizer.ggml.add_space_prefix", vocabulary->adds_space_prefix);
    }
}
