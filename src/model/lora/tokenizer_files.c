#include "model/lora/tokenizer_files.h"

#include "model/companion.h"
#include "model/lora/lora.h"

#include <inttypes.h>
#include <string.h>

#define TOKENIZER_CONFIG "tokenizer_config.json"
#define SPECIAL_TOKENS "special_tokens_map.json"
#define GENERATION_CONFIG "generation_config.json"
#define PROCESSOR_CONFIG "processor_config.json"
#define TEMPLATE_KEY "chat_template"
#define TEMPLATE_FILE "chat_template.jinja"
#define PROCESSOR_TEMPLATE_FILE "chat_template.json"
#define TEMPLATES_FOLDER "additional_chat_templates"

bool tokenizer_files_have_vocabulary(const Model *model)
{
    g_autoptr(json_t) names = companion_group("vocabularies", "names");
    for (size_t i = 0; i < json_array_size(names); i++)
        if (model_file_is_replaced(model, json_string_value(json_array_get(names, i))))
            return true;
    return false;
}

/* The text of a special token such as "eos_token" in tokenizer_config.json, or NULL. */
static const char *special_token(const json_t *tokenizer_config, const char *key)
{
    const json_t *token = json_object_get(tokenizer_config, key);
    return json_is_object(token) ? member_text(token, "content") : json_string_value(token);
}

/* A new array with the names of those of a model's files that an adapter may replace. */
static GPtrArray *replaceable_files(const Model *model)
{
    GPtrArray *names = model_list_files(model, "", "");
    g_ptr_array_extend_and_steal(names, model_list_files(model, TEMPLATES_FOLDER, ""));
    for (guint i = names->len; i-- > 0;)
        if (!companion_in_group(names->pdata[i], "replaceable"))
            g_ptr_array_remove_index(names, i);
    return names;
}

static bool has_name(GPtrArray *names, const char *name)
{
    return g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL);
}

/* Without a text, the file is removed. */
static void replace_with_text(Model *model, const char *name, const char *text)
{
    g_autofree char *path = model_file_path(model, name);
    g_autoptr(GBytes) contents = text ? g_bytes_new_take(g_strdup(text), strlen(text)) : NULL;
    model_replace_file(model, name, path, contents);
}

static void replace_with_json(Model *model, const char *name, const json_t *document)
{
    g_autofree char *text = json_file_text(document);
    replace_with_text(model, name, text);
}

static bool take_file(Model *model, const char *folder, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(GBytes) contents = NULL;
    Input *input = input_open(path, error);
    if (!input)
        return false;
    g_ptr_array_add(model->inputs, input);
    if (!companion_read(path, &contents, error))
        return false;
    model_replace_file(model, name, path, contents);
    return true;
}

/* Reads only as far as tokenizer.json's added_tokens, which come before its large tables. */
static bool scan_added_tokens(const Model *model, json_t *ids, GError **error)
{
    g_autoptr(GBytes) file = NULL;
    if (!model_read_file(model, "tokenizer.json", &file, error))
        return false;
    if (!file)
        return true;
    JsonScan scan = json_scan_start(file);
    g_autoptr(GString) key = g_string_new(NULL);
    g_autoptr(json_t) list = NULL;
    for (bool first = true; !list && !*scan.problem && json_scan_key(&scan, first, key);
         first = false) {
        if (g_str_equal(key->str, "added_tokens"))
            list = json_scan_value(&scan);
        else
            json_scan_skip(&scan, scan.size);
    }
    size_t i;
    json_t *token;
    json_array_foreach (list, i, token)
        json_object_set(ids, member_text(token, "content"), json_object_get(token, "id"));
    g_autofree char *path = model_file_path(model, "tokenizer.json");
    return !*scan.problem || json_scan_finish_file(&scan, path, error);
}

/* What decides whether two tokenizers of one model agree. */
typedef struct {
    json_t *config; /* tokenizer_config.json, or NULL */
    json_t *ids;    /* from the text of each added token to its id */
} TokenizerSummary;

static void tokenizer_clear(TokenizerSummary *tokenizer)
{
    json_decref(tokenizer->config);
    json_decref(tokenizer->ids);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TokenizerSummary, tokenizer_clear)

static bool tokenizer_read(const Model *model, TokenizerSummary *tokenizer, GError **error)
{
    if (!model_read_json(model, TOKENIZER_CONFIG, &tokenizer->config, error) ||
        !model_read_json(model, "added_tokens.json", &tokenizer->ids, error))
        return false;
    if (!tokenizer->ids)
        tokenizer->ids = json_object();
    const char *id;
    json_t *token;
    json_object_foreach (json_object_get(tokenizer->config, "added_tokens_decoder"), id, token)
        json_object_set_new(tokenizer->ids, member_text(token, "content"),
                            json_integer(g_ascii_strtoll(id, NULL, 10)));
    return scan_added_tokens(model, tokenizer->ids, error);
}

/* The first added token, with an id from `first_id` on, that the other tokenizer lacks or numbers
 * differently; or NULL. */
static const char *token_not_in(const TokenizerSummary *tokenizer, const TokenizerSummary *other,
                                uint64_t first_id)
{
    const char *text;
    json_t *id;
    json_object_foreach (tokenizer->ids, text, id)
        if ((uint64_t)json_integer_value(id) >= first_id &&
            !json_equal(id, json_object_get(other->ids, text)))
            return text;
    return NULL;
}

/* Sets a token id in a config. An existing list keeps its other ids, and with `may_list` a single
 * id becomes a list that keeps it. */
static void put_id(json_t *settings, const char *key, json_t *id, bool may_list)
{
    json_t *old = json_object_get(settings, key);
    if (json_equal(old, id))
        return;
    if (!json_is_array(old) && !(may_list && json_is_integer(old))) {
        json_object_set(settings, key, id);
        return;
    }
    json_t *list = json_pack("[O]", id);
    if (json_is_integer(old))
        json_array_append(list, old);
    for (size_t i = 0; i < json_array_size(old); i++)
        if (!json_equal(json_array_get(old, i), id))
            json_array_append(list, json_array_get(old, i));
    json_object_set_new(settings, key, list);
}

/* generate() stops at the ids in the model's configs, and not at the tokenizer's EOS. So those ids
 * follow a special token that the adapter changes, as in transformers' Trainer. */
static bool align_special_tokens(Model *model, const TokenizerSummary *base,
                                 const TokenizerSummary *tuned, bool keep_generation_config,
                                 GError **error)
{
    static const char *const roles[] = {"eos_token", "bos_token", "pad_token"};
    g_autoptr(json_t) generation = NULL;
    if (!keep_generation_config && !model_read_json(model, GENERATION_CONFIG, &generation, error))
        return false;
    json_t *nested = json_object_get(model->config, "text_config");
    for (size_t i = 0; i < G_N_ELEMENTS(roles); i++) {
        const char *text = special_token(tuned->config, roles[i]);
        json_t *id = text ? json_object_get(tuned->ids, text) : NULL;
        if (!id || g_strcmp0(text, special_token(base->config, roles[i])) == 0)
            continue;
        ShortText key = text_short("%s_id", roles[i]);
        if (nested)
            put_id(nested, key.text, id, false);
        if (model->config && (!nested || json_object_get(model->config, key.text)))
            put_id(model->config, key.text, id, false);
        if (generation) {
            put_id(generation, key.text, id, g_str_equal(roles[i], "eos_token"));
            replace_with_json(model, GENERATION_CONFIG, generation);
        }
    }
    return true;
}

/* A chat template may lie in any of several files. If the adapter has one, none of the model's may
 * stay to outrank it. If it has none, the model's template stays even when its file is replaced. */
static bool reconcile_templates(Model *model, GPtrArray *brought, GPtrArray *present,
                                const TokenizerSummary *base, const TokenizerSummary *tuned,
                                GError **error)
{
    const json_t *inline_template = json_object_get(tuned->config, TEMPLATE_KEY);
    bool has_inline = inline_template && !json_is_null(inline_template);
    bool brings_config = has_name(brought, TOKENIZER_CONFIG);
    bool brings_template = brings_config && has_inline;
    for (guint i = 0; i < brought->len; i++)
        brings_template |= companion_in_group(brought->pdata[i], "chat_templates");
    if (!brings_template) {
        json_t *inherited = json_object_get(base->config, TEMPLATE_KEY);
        if (brings_config && inherited) {
            json_object_set(tuned->config, TEMPLATE_KEY, inherited);
            replace_with_json(model, TOKENIZER_CONFIG, tuned->config);
        }
        return true;
    }

    for (guint i = 0; i < present->len; i++)
        if (companion_in_group(present->pdata[i], "chat_templates") &&
            !has_name(brought, present->pdata[i]))
            replace_with_text(model, present->pdata[i], NULL);
    if (has_inline && !brings_config) {
        json_object_del(tuned->config, TEMPLATE_KEY);
        replace_with_json(model, TOKENIZER_CONFIG, tuned->config);
    }
    g_autoptr(json_t) processor = NULL;
    if (!model_read_json(model, PROCESSOR_CONFIG, &processor, error))
        return false;
    if (!has_name(brought, PROCESSOR_CONFIG) && json_object_del(processor, TEMPLATE_KEY) == 0)
        replace_with_json(model, PROCESSOR_CONFIG, processor);
    if (has_name(brought, TEMPLATE_FILE))
        return true;

    /* A processor reads no template from tokenizer_config.json, nor a tokenizer one from
     * chat_template.json. Both read chat_template.jinja. */
    g_autoptr(json_t) of_processor = NULL;
    if (!model_read_json(model, PROCESSOR_TEMPLATE_FILE, &of_processor, error))
        return false;
    const char *of_tokenizer = member_text(tuned->config, TEMPLATE_KEY);
    bool has_processor = has_name(present, "preprocessor_config.json") || processor;
    if (of_tokenizer && !of_processor && has_processor)
        replace_with_text(model, TEMPLATE_FILE, of_tokenizer);
    else if (!of_tokenizer && member_text(of_processor, TEMPLATE_KEY))
        replace_with_text(model, TEMPLATE_FILE, member_text(of_processor, TEMPLATE_KEY));
    return true;
}

/* The model may name its special tokens in two files, and the adapter in just one. The adapter's
 * must win in both. */
static bool reconcile_special_tokens(Model *model, GPtrArray *brought, TokenizerSummary *tuned,
                                     GError **error)
{
    bool brings_map = has_name(brought, SPECIAL_TOKENS);
    if (has_name(brought, TOKENIZER_CONFIG)) {
        if (!brings_map && special_token(tuned->config, "eos_token"))
            replace_with_text(model, SPECIAL_TOKENS, NULL);
        return true;
    }
    g_autoptr(json_t) map = NULL;
    if (brings_map && !model_read_json(model, SPECIAL_TOKENS, &map, error))
        return false;
    if (!map)
        return true;
    if (!tuned->config)
        tuned->config = json_object();
    const char *key;
    json_t *token;
    json_object_foreach (map, key, token)
        if (special_token(map, key))
            json_object_set_new(tuned->config, key, json_string(special_token(map, key)));
    replace_with_json(model, TOKENIZER_CONFIG, tuned->config);
    return true;
}

/* A second adapter's tokenizer must not undo what the first one added. */
static bool may_replace_vocabulary(const Model *model, const Model *adapter,
                                   const TokenizerSummary *base, bool *may, GError **error)
{
    g_auto(TokenizerSummary) later = {0};
    if (!tokenizer_read(adapter, &later, error))
        return false;
    const char *lost = token_not_in(base, &later, 0);
    const char *added = token_not_in(&later, base, 0);
    *may = !lost;
    return !lost || !added ||
           status_fail(error,
                       "%s: its tokenizer adds '%s', and that of an earlier adapter for %s adds "
                       "'%s'; they were trained on different vocabularies, so merge only one",
                       adapter->path, added, model->path, lost);
}

bool tokenizer_files_take(Model *model, const char *folder, uint64_t rows, GError **error)
{
    g_autoptr(Model) adapter = model_new(folder);
    adapter->folder = g_strdup(folder);
    g_autoptr(GPtrArray) brought = replaceable_files(adapter);
    if (brought->len == 0)
        return true;
    g_autoptr(GPtrArray) present = replaceable_files(model);
    g_auto(TokenizerSummary) base = {0};
    if (!tokenizer_read(model, &base, error))
        return false;

    bool brings_vocabulary = false;
    for (guint i = 0; i < brought->len; i++)
        brings_vocabulary |= companion_in_group(brought->pdata[i], "vocabularies");
    if (brings_vocabulary && tokenizer_files_have_vocabulary(model)) {
        if (!may_replace_vocabulary(model, adapter, &base, &brings_vocabulary, error))
            return false;
        for (guint i = brought->len; !brings_vocabulary && i-- > 0;) {
            const char *name = brought->pdata[i];
            if (companion_in_group(name, "vocabulary_files") ||
                g_str_equal(name, TOKENIZER_CONFIG) || g_str_equal(name, SPECIAL_TOKENS))
                g_ptr_array_remove_index(brought, i);
        }
    }
    for (guint i = 0; brings_vocabulary && i < present->len; i++)
        if (companion_in_group(present->pdata[i], "vocabulary_files"))
            replace_with_text(model, present->pdata[i], NULL);
    for (guint i = 0; i < brought->len; i++)
        if (!take_file(model, folder, brought->pdata[i], error))
            return false;

    g_auto(TokenizerSummary) tuned = {0};
    if (!tokenizer_read(model, &tuned, error))
        return false;
    /* For a GGUF source, export_gguf_follow_lora makes this check against the file's own tokens. */
    const char *rowless = rows > 0 && !model->metadata ? token_not_in(&tuned, &base, rows) : NULL;
    if (rowless)
        return status_fail(error,
                           "%s: its tokenizer adds '%s', but the embedding has only %" PRIu64
                           " rows and the adapter saves no larger one; save the adapter again with "
                           "save_embedding_layers=True",
                           folder, rowless, rows);
    return reconcile_special_tokens(model, brought, &tuned, error) &&
           reconcile_templates(model, brought, present, &base, &tuned, error) &&
           align_special_tokens(model, &base, &tuned, has_name(brought, GENERATION_CONFIG), error);
}
