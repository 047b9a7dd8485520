/* Reads the tokens that were added to a vocabulary after it was trained. */
#include "export/gguf/tokenizer/vocabulary.h"

/* Tokenizers leave many control tokens unmarked, and those must not be printed as text. */
static bool looks_like_control(const char *text)
{
    static const char *const patterns[] = {"<|*|>",  "<\uff5c*\uff5c>", "<unused*>", "<pad>",
                                           "<mask>", "<2mass>",         "[@BOS@]"};
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
        if (*text == *patterns[i] && g_pattern_match_simple(patterns[i], text))
            return true;
    return false;
}

/* `entry` has the token's "content" and its flags. */
static bool put_added(const VocabularyReader *reader, const char *path, int64_t id,
                      const json_t *entry, GError **error)
{
    static const char *const flags[] = {"special", "lstrip", "rstrip"};
    Vocabulary *vocabulary = reader->vocabulary;
    const json_t *content = json_object_get(entry, "content");
    bool valid = id >= 0 && json_string_length(content) > 0;
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        const json_t *flag = json_object_get(entry, flags[i]);
        valid &= !flag || json_is_boolean(flag);
    }
    if (!valid)
        return status_fail(error,
                           "%s: added token '%s' needs a whole-number id, a text, and flags that "
                           "are true or false; correct it",
                           path, json_is_string(content) ? json_string_value(content) : "");

    const char *text = json_string_value(content);
    bool control = json_is_true(json_object_get(entry, "special")) || looks_like_control(text);
    control &= !list_has_text(architecture_part(reader->architecture, "visible_tokens"), text);
    Token token = {vocabulary_keep_text(vocabulary, text, json_string_length(content)),
                   control ? TOKEN_CONTROL : TOKEN_USER_DEFINED, ADDED_SCORE};
    if (id < reader->rows && gguf_string_equal(&token, &vocabulary->tokens[id])) {
        const Token *known = &vocabulary->tokens[id];
        token.score = known->score;
        if (known->type != TOKEN_NORMAL && known->type != TOKEN_USER_DEFINED &&
            known->type != TOKEN_UNUSED)
            token.type = known->type;
    }
    /* The mask token serves only training, so no prompt holds it. */
    bool is_mask = g_str_equal(text, "<mask>") || g_str_equal(text, "[MASK]");
    vocabulary->strips_before |= !is_mask && json_is_true(json_object_get(entry, "lstrip"));
    vocabulary->strips_after |= json_is_true(json_object_get(entry, "rstrip"));
    return vocabulary_put(reader, path, (uint64_t)id, token, error);
}

/* The special tokens that tokenizer_config.json names, in the order in which transformers appends
 * them. */
static json_t *named_special_tokens(JsonSettings *config)
{
    static const char *const keys[] = {"additional_special_tokens",
                                       "extra_special_tokens",
                                       "bos_token",
                                       "eos_token",
                                       "unk_token",
                                       "sep_token",
                                       "pad_token",
                                       "cls_token",
                                       "mask_token"};
    json_t *texts = json_array();
    g_autoptr(json_t) seen = json_object();
    for (size_t key = 0; key < G_N_ELEMENTS(keys); key++) {
        g_autoptr(json_t) values = list_of_values(settings_get(config, keys[key]));
        for (size_t i = 0; i < json_array_size(values); i++) {
            json_t *text = json_array_get(values, i);
            if (json_is_object(text))
                text = json_object_get(text, "content");
            if (json_string_length(text) == 0 || json_object_get(seen, json_string_value(text)))
                continue;
            json_object_set(seen, json_string_value(text), text);
            json_array_append(texts, text);
        }
    }
    return texts;
}

bool vocabulary_put_special(const VocabularyReader *reader, const json_t *texts, uint32_t first,
                            GError **error)
{
    JsonSettings *config = reader->vocabulary->config;
    g_autoptr(JsonSettings) oldest = settings_read(reader->model, "added_tokens.json", error);
    if (!oldest)
        return false;
    /* Special tokens after the ranked ones are a guess, which is not needed if a file gives their
     * ids. */
    bool has_ids = json_object_size(settings_get(config, "added_tokens_decoder")) > 0 ||
                   json_object_size(oldest->values) > 0;
    if (has_ids && first > 0)
        return true;
    g_autoptr(json_t) named = texts ? NULL : named_special_tokens(config);
    if (!texts)
        texts = named;
    for (size_t i = 0; i < json_array_size(texts); i++) {
        g_autoptr(json_t) entry =
            json_pack("{sOsb}", "content", json_array_get(texts, i), "special", true);
        if (!put_added(reader, reader->vocabulary->tables->path, (int64_t)(first + i), entry,
                       error))
            return false;
    }
    return true;
}

static int64_t id_of(const json_t *value)
{
    return json_is_integer(value) ? json_integer_value(value) : NO_TOKEN;
}

/* Three files may list added tokens. They are read from the oldest kind to the newest, which
 * wins. */
bool vocabulary_read_added(const VocabularyReader *reader, GError **error)
{
    JsonSettings *config = reader->vocabulary->config;
    JsonSettings *details = reader->vocabulary->details;
    g_autoptr(JsonSettings) oldest = settings_read(reader->model, "added_tokens.json", error);
    if (!oldest)
        return false;

    const char *key;
    json_t *value;
    json_object_foreach (oldest->values, key, value) {
        g_autoptr(json_t) entry = json_pack("{ss}", "content", key);
        if (!put_added(reader, oldest->path, id_of(value), entry, error))
            return false;
    }
    json_t *by_id = settings_get_typed(config, "added_tokens_decoder", JSON_OBJECT);
    json_object_foreach (by_id, key, value) {
        gint64 id = NO_TOKEN;
        g_ascii_string_to_signed(key, 10, 0, G_MAXINT64, &id, NULL);
        if (!put_added(reader, config->path, id, value, error))
            return false;
    }
    json_t *list = details ? settings_get_typed(details, "added_tokens", JSON_ARRAY) : NULL;
    for (size_t i = 0; list && i < json_array_size(list); i++) {
        value = json_array_get(list, i);
        if (!put_added(reader, details->path, id_of(json_object_get(value, "id")), value, error))
            return false;
    }
    return true;
}
