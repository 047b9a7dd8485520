/* Reads the tokens that were added to a vocabulary after it was trained. */
#include "model/export/vocabulary_reader.h"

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
    vocabulary->strips_before |= json_is_true(json_object_get(entry, "lstrip"));
    vocabulary->strips_after |= json_is_true(json_object_get(entry, "rstrip"));
    return vocabulary_put(reader, path, (uint64_t)id, token, error);
}

static int64_t id_of(const json_t *value)
{
    return json_is_integer(value) ? json_integer_value(value) : NO_TOKEN;
}

/* Three files may list added tokens. The newer kinds come later, and win. */
bool vocabulary_read_added(const VocabularyReader *reader, GError **error)
{
    Settings *config = reader->vocabulary->config;
    Settings *details = reader->vocabulary->details;
    g_autoptr(Settings) oldest = settings_read(reader->model, "added_tokens.json", error);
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
