#include "export/gguf/tokenizer/keys.h"

#include "export/gguf/tokenizer/chat_template.h"
#include "export/gguf/tokenizer/pre_tokenizer.h"

void tokenizer_set_tokens(GgufMetadata *metadata, const Vocabulary *vocabulary)
{
    g_autofree GgufString *texts = g_new(GgufString, vocabulary->count);
    g_autofree int32_t *types = g_new(int32_t, vocabulary->count);
    for (uint32_t id = 0; id < vocabulary->count; id++) {
        texts[id] = vocabulary->tokens[id].text;
        types[id] = (int32_t)vocabulary->tokens[id].type;
    }
    gguf_set_strings(metadata, "tokenizer.ggml.tokens", texts, vocabulary->count);
    gguf_set_numbers(metadata, "tokenizer.ggml.token_type", GGUF_I32, types, vocabulary->count);
}

void tokenizer_set_scores(GgufMetadata *metadata, const Vocabulary *vocabulary)
{
    g_autofree float *scores = g_new(float, vocabulary->count);
    for (uint32_t id = 0; id < vocabulary->count; id++)
        scores[id] = vocabulary->tokens[id].score;
    gguf_set_numbers(metadata, "tokenizer.ggml.scores", GGUF_F32, scores, vocabulary->count);
}

static void set_normal_form(Export *export, JsonSettings *details)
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
    if (export->normalizes && export->normal_form == G_NORMALIZE_NFC)
        gguf_set_bool(export->metadata, GGUF_NORMALIZES_NFC, true);
    if (details && tokenizer_step(details, "normalizer", "Lowercase"))
        gguf_set_bool(export->metadata, "tokenizer.ggml.normalizer.lowercase", true);
    if (details && tokenizer_step(details, "normalizer", "StripAccents"))
        gguf_set_bool(export->metadata, "tokenizer.ggml.normalizer.strip_accents", true);
}

static void set_normalizer(const Vocabulary *vocabulary, Export *export)
{
    GgufMetadata *metadata = export->metadata;
    set_normal_form(export, vocabulary->details);
    if (vocabulary->kind == VOCABULARY_WORDPIECE) {
        gguf_set_bool(metadata, "tokenizer.ggml.normalizer.lowercase", vocabulary->lowercases);
        gguf_set_bool(metadata, "tokenizer.ggml.normalizer.strip_accents",
                      vocabulary->strips_accents);
    }
    if (vocabulary->kind == VOCABULARY_UNIGRAM)
        gguf_set_bool(metadata, "tokenizer.ggml.remove_extra_whitespaces",
                      vocabulary->merges_spaces);
    if (vocabulary->character_map.length > 0)
        gguf_set_numbers(metadata, "tokenizer.ggml.precompiled_charsmap", GGUF_U8,
                         vocabulary->character_map.text, vocabulary->character_map.length);
}

static void set_vocabulary(const Vocabulary *vocabulary, Export *export)
{
    GgufMetadata *metadata = export->metadata;
    const char *pre_tokenizer = vocabulary->pre_tokenizer;
    static const char *const kinds[] = {[VOCABULARY_SENTENCEPIECE] = "llama",
                                        [VOCABULARY_BYTE_LEVEL] = "gpt2",
                                        [VOCABULARY_WORDPIECE] = "bert",
                                        [VOCABULARY_UNIGRAM] = "t5"};
    gguf_set_string(metadata, "tokenizer.ggml.model",
                    vocabulary->merging_kind ? vocabulary->merging_kind : kinds[vocabulary->kind]);
    gguf_set_string(metadata, "tokenizer.ggml.pre", pre_tokenizer ? pre_tokenizer : "default");
    if (!pre_tokenizer)
        export->pre_tokenizer_problem = g_strdup_printf(
            "%s: splits text in a way that matches no known pre-tokenizer of llama.cpp's; name the "
            "nearest with --pre-tokenizer, such as gpt-2, llama-bpe or qwen2",
            vocabulary->tables->path);
    set_normalizer(vocabulary, export);
    /* Without the key, llama.cpp takes out spaces before punctuation for some pre-tokenizers. */
    gguf_set_bool(metadata, "tokenizer.ggml.clean_spaces",
                  json_is_true(settings_get(vocabulary->config, "clean_up_tokenization_spaces")));

    tokenizer_set_tokens(metadata, vocabulary);
    if (vocabulary->kind == VOCABULARY_BYTE_LEVEL || vocabulary->merging_kind) {
        const GArray *merges = vocabulary->tables->merges;
        g_autofree GgufString *texts = g_new(GgufString, merges->len);
        for (guint i = 0; i < merges->len; i++)
            texts[i] = g_array_index(merges, BpeMerge, i).text;
        gguf_set_strings(metadata, "tokenizer.ggml.merges", texts, merges->len);
    }
    if (vocabulary_marks_spaces(vocabulary))
        tokenizer_set_scores(metadata, vocabulary);
}

/* llama.cpp adds SentencePiece's leading space after every special token too, or nowhere. A chat
 * starts with a special token and has many, so a model with a chat template gets the tokens that it
 * was trained on only without the space. */
static void set_space_prefix(const Vocabulary *vocabulary, Export *export)
{
    if (!vocabulary_marks_spaces(vocabulary))
        return;
    bool adds = vocabulary->adds_space_prefix;
    if (adds && vocabulary->prefixes_only_start) {
        adds = !gguf_find(export->metadata, GGUF_CHAT_TEMPLATE);
        warnings_add(export->warnings, "space-prefix",
                     "%s: the tokenizer adds a space only at the start of a text, which llama.cpp "
                     "cannot do; %s",
                     export->model->path,
                     adds ? "it adds one after each special token too"
                          : "the file adds none, which is right for chats, so start a plain prompt "
                            "with a space");
    }
    gguf_set_bool(export->metadata, "tokenizer.ggml.add_space_prefix", adds);
}

Vocabulary *export_tokenizer(Export *export, const Architecture *architecture, GError **error)
{
    g_autoptr(Vocabulary) vocabulary =
        vocabulary_read(export->model, architecture, export->warnings, error);
    if (!vocabulary)
        return NULL;
    set_vocabulary(vocabulary, export);
    if (!special_tokens_export(export, vocabulary, architecture->config, error))
        return NULL;
    set_space_prefix(vocabulary, export);
    if (json_object_get(architecture_part(architecture, "tensors"), "token_types.weight"))
        gguf_set_u32(export->metadata, "tokenizer.ggml.token_type_count",
                     settings_count(architecture->config, "type_vocab_size"));
    return g_steal_pointer(&vocabulary);
}
