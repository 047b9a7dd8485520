/* Rewrites a GGUF source's tokenizer.* and general.sampling.* keys after a LoRA is merged. The
 * adapter's files are treated as a Hugging Face folder, and go through the same conversion. */

#include "base/input_limits.h"
#include "export/gguf/general.h"
#include "export/gguf/tokenizer/chat_template.h"
#include "export/gguf/tokenizer/keys.h"
#include "export/gguf/tokenizer/vocabulary.h"
#include "model/lora/tokenizer_files.h"

#include <string.h>

#define KEY(name) "tokenizer.ggml." name

static void remove_keys(GgufMetadata *metadata, const char *prefix)
{
    for (guint i = metadata->fields->len; i-- > 0;) {
        const GgufField *field = metadata->fields->pdata[i];
        if (g_str_has_prefix(field->key, prefix))
            g_ptr_array_remove_index(metadata->fields, i);
    }
}

static void restore_key(GgufMetadata *metadata, const GgufMetadata *before, const char *key)
{
    const GgufField *field = gguf_find(before, key);
    gguf_remove(metadata, key);
    if (field)
        gguf_append(metadata, key, field->type, g_bytes_ref(field->value));
}

/* A config.json with the GGUF's vocabulary size, BOS and EOS, so that the adapter's files need not
 * repeat them. */
static json_t *config_of(const GgufMetadata *metadata, uint64_t rows)
{
    json_t *config = json_pack("{sI}", "vocab_size", (json_int_t)rows);
    uint64_t bos = gguf_get_count(metadata, KEY("bos_token_id"), rows);
    uint64_t eos = gguf_get_count(metadata, KEY("eos_token_id"), rows);
    if (bos < rows)
        json_object_set_new(config, "bos_token_id", json_integer((json_int_t)bos));
    json_t *stops = json_array();
    if (eos < rows)
        json_array_append_new(stops, json_integer((json_int_t)eos));
    size_t count = gguf_get_length(metadata, KEY("eos_token_ids"));
    g_autofree int32_t *ids = gguf_get_numbers(metadata, KEY("eos_token_ids"), GGUF_I32, count);
    for (size_t i = 0; ids && i < count; i++)
        json_array_append_new(stops, json_integer(ids[i]));
    json_object_set_new(config, "eos_token_id", stops);
    return config;
}

/* The file's own tokens, cut or padded to `rows`, with those that the adapter's settings add. */
static Vocabulary *vocabulary_of_file(Export *export, const Architecture *architecture,
                                      const GgufMetadata *file, uint32_t rows, GError **error)
{
    g_autoptr(GArray) texts = gguf_get_strings(file, KEY("tokens"));
    g_autofree int32_t *types = gguf_get_numbers(file, KEY("token_type"), GGUF_I32, texts->len);
    g_autofree float *scores = gguf_get_numbers(file, KEY("scores"), GGUF_F32, texts->len);
    g_autoptr(Vocabulary) vocabulary = vocabulary_new(export->model, rows, error);
    if (!vocabulary)
        return NULL;
    vocabulary->count = rows;
    vocabulary->kind = VOCABULARY_BYTE_LEVEL; /* so that no BOS is assumed */
    for (uint32_t id = 0; id < MIN(rows, texts->len); id++) {
        TokenType type = types ? (TokenType)types[id] : TOKEN_NORMAL;
        vocabulary->tokens[id] =
            (Token){g_array_index(texts, GgufString, id), type, scores ? scores[id] : 0};
    }
    for (uint32_t id = texts->len; id < rows; id++)
        vocabulary->tokens[id] = vocabulary_padding(vocabulary, id);

    VocabularyReader reader = {vocabulary, export->model, architecture, export->warnings, rows};
    if (!vocabulary_read_added(&reader, error))
        return NULL;
    for (uint32_t id = 0; id < rows; id++)
        g_hash_table_add(vocabulary->by_text, &vocabulary->tokens[id]);
    return g_steal_pointer(&vocabulary);
}

/* For an adapter that brings no vocabulary of its own. */
static bool extend_tokenizer(Export *export, const Architecture *architecture,
                             const GgufMetadata *file, uint32_t rows, GError **error)
{
    g_autoptr(Vocabulary) vocabulary = vocabulary_of_file(export, architecture, file, rows, error);
    if (!vocabulary)
        return false;
    GgufMetadata *metadata = export->metadata;
    tokenizer_set_tokens(metadata, vocabulary);
    if (gguf_find(file, KEY("scores")))
        tokenizer_set_scores(metadata, vocabulary);
    if (!special_tokens_export(export, vocabulary, architecture->config, error))
        return false;
    /* tokenizer.json decides whether BOS and EOS are added, and the adapter has not replaced that
     * file. */
    restore_key(metadata, file, KEY("add_bos_token"));
    restore_key(metadata, file, KEY("add_eos_token"));
    return true;
}

static bool replace_tokenizer(Export *export, const Architecture *architecture,
                              const GgufMetadata *file, GError **error)
{
    gguf_remove(export->metadata, KEY("scores"));
    gguf_remove(export->metadata, KEY("merges"));
    g_autoptr(Vocabulary) vocabulary = export_tokenizer(export, architecture, error);
    g_clear_pointer(&export->pre_tokenizer_problem, g_free);
    /* Training does not change how a text is split, and the file has llama.cpp's name for that. */
    restore_key(export->metadata, file, KEY("pre"));
    return vocabulary != NULL;
}

/* Removes all of the GGUF's chat templates if an adapter brings any. */
static bool drop_replaced_templates(Export *export, GError **error)
{
    g_autoptr(JsonSettings) config = settings_read(export->model, "tokenizer_config.json", error);
    g_autoptr(GgufMetadata) found = gguf_metadata_new();
    Export trial = {.model = export->model, .metadata = found, .warnings = export->warnings};
    if (!config || !chat_template_export(&trial, config, NULL, error))
        return false;
    if (found->fields->len > 0)
        remove_keys(export->metadata, GGUF_CHAT_TEMPLATE);
    return true;
}

bool export_gguf_follow_lora(Model *model, GError **error)
{
    const MergedAdapter *adapter =
        &g_array_index(model->adapters, MergedAdapter, model->adapters->len - 1);
    if (!model->metadata || !adapter->changes_tokenizer)
        return true;
    g_autoptr(GgufMetadata) file = gguf_metadata_copy(model->metadata);
    g_autoptr(GArray) tokens = gguf_get_strings(file, KEY("tokens"));
    if (!model->architecture || tokens->len == 0)
        return true;
    uint64_t rows = adapter->n_vocab > 0 ? adapter->n_vocab : tokens->len;
    if (rows > LIMIT_TOKENS)
        return status_fail(error, "%s: would have more tokens than the limit of %d; check the LoRA",
                           model->path, LIMIT_TOKENS);
    g_autofree char *size_key = gguf_arch_key(file, "vocab_size");
    if (gguf_find(file, size_key))
        gguf_set_u32(model->metadata, size_key, (uint32_t)rows);

    g_autoptr(Model) folder = model_new_like(model, model->path);
    folder->config = config_of(file, rows);
    g_autoptr(Architecture) architecture = g_new0(Architecture, 1);
    architecture->name = model->architecture;
    architecture->description = architecture_describe(model, model->architecture);
    architecture->config = settings_new(folder, "config.json", json_incref(folder->config));
    json_object_del(architecture->description, "cut_surplus_rows");
    Export export = {.model = folder, .metadata = model->metadata, .warnings = model->warnings};

    if (model_file_is_replaced(model, "generation_config.json")) {
        remove_keys(model->metadata, "general.sampling.");
        gguf_remove(model->metadata, KEY("suppress_tokens"));
    }
    gguf_remove(model->metadata, KEY("eos_token_ids"));
    if (!sampling_export(&export, error) || !drop_replaced_templates(&export, error))
        return false;
    bool done = tokenizer_files_have_vocabulary(model)
                    ? replace_tokenizer(&export, architecture, file, error)
                    : extend_tokenizer(&export, architecture, file, (uint32_t)rows, error);
    restore_key(model->metadata, file, "general.name");
    return done;
}
