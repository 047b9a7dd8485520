/* The tokens at which generation stops, and those that it must never produce. */
#include "export/gguf/tokenizer/keys.h"

#include "base/embedded.h"

#define EOS_KEY "tokenizer.ggml.eos_token_id"

enum { MAX_STOP_TOKENS = 1024 };

/* The roles whose tokens end generation in llama.cpp. The last three otherwise serve only to fill
 * in the middle of a text. */
static const char *const stopping_roles[] = {"eot", "eom", "fim_pad", "fim_sep", "fim_rep"};

/* The ids of a setting that is one or a list, as a new array of int32_t. */
static GArray *read_ids(Export *export, const Vocabulary *vocabulary, JsonSettings *settings,
                        const char *key)
{
    GArray *ids = g_array_new(FALSE, FALSE, sizeof(int32_t));
    g_autoptr(json_t) values = list_of_values(settings_get(settings, key));
    bool beyond = false;
    for (size_t i = 0; i < json_array_size(values); i++) {
        const json_t *item = json_array_get(values, i);
        json_int_t number = json_integer_value(item);
        if (!json_is_integer(item)) {
            settings_refuse(settings, key, "it must be a token's id or a list of them; correct it");
        } else if (number >= vocabulary->count) {
            beyond = true;
        } else if (number >= 0) {
            int32_t id = (int32_t)number;
            g_array_append_val(ids, id);
        }
    }
    if (beyond)
        settings_warn(export->warnings, "no-such-token", settings, key,
                      "an id past the vocabulary's end is left out");
    return ids;
}

static void add_stop(GArray *stops, int64_t token)
{
    int32_t id = (int32_t)token;
    for (guint i = 0; i < stops->len; i++)
        if (g_array_index(stops, int32_t, i) == id)
            return;
    if (token != NO_TOKEN && stops->len <= MAX_STOP_TOKENS)
        g_array_append_val(stops, id);
}

static void add_stop_strings(Export *export, const Vocabulary *vocabulary, JsonSettings *generation,
                             GArray *stops)
{
    g_autoptr(json_t) strings = list_of_values(settings_get(generation, "stop_strings"));
    bool all_tokens = true;
    for (size_t i = 0; i < json_array_size(strings); i++) {
        const char *text = json_string_value(json_array_get(strings, i));
        int64_t id = text ? vocabulary_find(vocabulary, text) : NO_TOKEN;
        all_tokens &= id != NO_TOKEN;
        add_stop(stops, id);
    }
    if (!all_tokens)
        settings_warn(export->warnings, "stop-strings", generation, "stop_strings",
                      "a GGUF can stop only at single tokens; give llama.cpp "
                      "the others with --reverse-prompt");
}

/* config.json is often out of date where generation_config.json names the stop tokens, so its ids
 * then count only if they are control tokens, which no text holds. */
static bool add_from_config(Export *export, const Vocabulary *vocabulary, bool controls_only,
                            GArray *stops, GError **error)
{
    static const char *const keys[] = {"eos_token_id", "text_config.eos_token_id"};
    g_autoptr(JsonSettings) config =
        settings_new(export->model, "config.json", json_incref(export->model->config));
    for (size_t key = 0; key < G_N_ELEMENTS(keys); key++) {
        g_autoptr(GArray) ids = read_ids(export, vocabulary, config, keys[key]);
        for (guint i = 0; i < ids->len; i++) {
            int32_t id = g_array_index(ids, int32_t, i);
            if (!controls_only || vocabulary->tokens[id].type == TOKEN_CONTROL)
                add_stop(stops, id);
        }
    }
    return settings_ok(config, error);
}

/* Gives a token the first free stopping role, unless it has one. False if all are taken. */
static bool give_stopping_role(GgufMetadata *metadata, uint32_t id)
{
    for (size_t i = 0; i < G_N_ELEMENTS(stopping_roles); i++) {
        ShortText key = text_short("tokenizer.ggml.%s_token_id", stopping_roles[i]);
        if (gguf_get_count(metadata, key.text, id) == id) {
            gguf_set_u32(metadata, key.text, id);
            return true;
        }
    }
    return false;
}

/* Sets the keys for the stop tokens, of which the first is EOS. */
static void set_stops(Export *export, const Vocabulary *vocabulary, const GArray *stops)
{
    g_autoptr(json_t) data = embedded_json("tokenizers.json");
    g_autoptr(GString) unheld = g_string_new(NULL);
    for (guint i = 1; i < stops->len; i++) {
        int32_t id = g_array_index(stops, int32_t, i);
        GgufString token = vocabulary->tokens[id].text;
        g_autofree char *text = g_strndup(token.text, token.length);
        if (!list_has_text(json_object_get(data, "llama_cpp_stops_at"), text) &&
            !give_stopping_role(export->metadata, (uint32_t)id))
            g_string_append_printf(unheld, "%s'%s'", unheld->len ? ", " : "", text);
    }
    if (unheld->len > 0)
        warnings_add(export->warnings, "too-many-stop-tokens",
                     "%s: has more stop tokens than llama.cpp has keys for; to stop at %s too, run "
                     "it with --special, and with --reverse-prompt for each",
                     export->model->path, unheld->str);
    /* Ollama reads this list, and none of those roles. */
    if (stops->len > 1)
        gguf_set_numbers(export->metadata, EOS_KEY "s", GGUF_I32, stops->data, stops->len);
}

bool stop_tokens_export(Export *export, const Vocabulary *vocabulary, int64_t named_eos,
                        GError **error)
{
    g_autoptr(JsonSettings) generation =
        settings_read(export->model, "generation_config.json", error);
    if (!generation)
        return false;
    g_autoptr(GArray) stops = g_array_new(FALSE, FALSE, sizeof(int32_t));
    add_stop(stops, (int64_t)gguf_get_count(export->metadata, EOS_KEY, 0));
    add_stop(stops, named_eos);
    if (stops->len > 1)
        give_stopping_role(export->metadata, (uint32_t)named_eos);
    g_autoptr(GArray) listed = read_ids(export, vocabulary, generation, "eos_token_id");
    for (guint i = 0; i < listed->len; i++)
        add_stop(stops, g_array_index(listed, int32_t, i));
    add_stop_strings(export, vocabulary, generation, stops);
    if (!add_from_config(export, vocabulary, listed->len > 0, stops, error))
        return false;
    if (stops->len > MAX_STOP_TOKENS)
        return status_fail(error,
                           "%s: has more stop tokens than the limit of %d; check eos_token_id",
                           export->model->path, MAX_STOP_TOKENS);
    set_stops(export, vocabulary, stops);

    g_autoptr(GArray) suppressed = read_ids(export, vocabulary, generation, "suppress_tokens");
    if (suppressed->len > 0)
        gguf_set_numbers(export->metadata, "tokenizer.ggml.suppress_tokens", GGUF_I32,
                         suppressed->data, suppressed->len);
    return settings_ok(generation, error);
}
