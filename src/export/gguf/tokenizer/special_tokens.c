#include "export/gguf/tokenizer/special_tokens.h"

#include "export/gguf/tokenizer/chat_template.h"
#include "export/gguf/tokenizer/framing.h"
#include "export/gguf/tokenizer/stop_tokens.h"

#include <string.h>

typedef enum { ROLE_BOS = FRAME_BEFORE, ROLE_EOS = FRAME_AFTER, ROLE_COUNT = 8 } SpecialRole;

static const struct {
    const char *source; /* before "_token" */
    const char *target; /* before "_token_id" */
} roles[ROLE_COUNT] = {
    {"bos", "bos"}, {"eos", "eos"}, {"sep", "seperator"}, /* llama.cpp's spelling */
    {"eot", "eot"}, {"eom", "eom"}, {"unk", "unknown"},   {"pad", "padding"}, {"mask", "mask"},
};

static void warn(Export *export, const JsonSettings *settings, const char *key, const char *reason)
{
    settings_warn(export->warnings, "no-such-token", settings, key, reason);
}

static int64_t id_by_text(Export *export, const Vocabulary *vocabulary, JsonSettings *settings,
                          const char *role)
{
    ShortText key = text_short("%s_token", role);
    if (json_is_object(settings_get(settings, key.text)))
        key = text_short("%s_token.content", role);
    const char *text = settings_text(settings, key.text, "");
    int64_t id = vocabulary_find(vocabulary, text);
    if (id == NO_TOKEN && *text)
        warn(export, settings, key.text, "there is no such token, so the setting is left out");
    return id;
}

static int64_t id_by_number(Export *export, const Vocabulary *vocabulary, JsonSettings *settings,
                            const char *role)
{
    ShortText key = text_short("%s_token_id", role);
    const json_t *value = settings_get(settings, key.text);
    if (json_is_array(value))
        value = json_array_get(value, 0);
    if (value && !json_is_integer(value))
        settings_refuse(settings, key.text, "it must be a token's id; correct it");
    /* Old files say "none" with -1. */
    if (!json_is_integer(value) || json_integer_value(value) < 0)
        return NO_TOKEN;
    if (json_integer_value(value) < vocabulary->count)
        return json_integer_value(value);
    warn(export, settings, key.text, "there is no such token, so the setting is left out");
    return NO_TOKEN;
}

/* transformers' tokenizer classes assume these when no file names one. */
static int64_t customary_eos(const Vocabulary *vocabulary)
{
    static const char *const texts[] = {"<|endoftext|>", "</s>", "<eos>"};
    int64_t id = NO_TOKEN;
    for (size_t i = 0; id == NO_TOKEN && i < G_N_ELEMENTS(texts); i++)
        id = vocabulary_find(vocabulary, texts[i]);
    return id;
}

/* llama.cpp adds only BOS and EOS, so a token that frames the text takes that role. `displaced`
 * gets the texts of the tokens that lose theirs, under the names that chat templates use. */
static void set_frame(Export *export, const Vocabulary *vocabulary, int64_t *ids, json_t *displaced)
{
    AddedTokenFrame frame = frame_find(vocabulary, ids[ROLE_BOS], ids[ROLE_EOS]);
    for (SpecialRole end = ROLE_BOS; end <= ROLE_EOS; end++) {
        const char *role = roles[end].source;
        int64_t added = frame.outermost[end];
        gguf_set_bool(export->metadata, text_short("tokenizer.ggml.add_%s_token", role).text,
                      added != NO_TOKEN);
        if (added == NO_TOKEN)
            continue;
        if (ids[end] != NO_TOKEN && ids[end] != added) {
            GgufString text = vocabulary->tokens[ids[end]].text;
            json_object_set_new(displaced, text_short("%s_token", role).text,
                                json_stringn(text.text, text.length));
        }
        ids[end] = added;
        if (frame.counts[end] > 1)
            warnings_add(export->warnings, "added-tokens",
                         "%s: adds %zu tokens %s every text, and llama.cpp adds only the "
                         "outermost; put the others in the prompt",
                         vocabulary->details->path, frame.counts[end],
                         end == ROLE_BOS ? "before" : "after");
    }
}

/* When the name has "phi-3" or "phi3" in it, llama.cpp makes special tokens swallow the white space
 * after them, and fails to load a vocabulary without Phi-3's. So the name has it exactly when the
 * tokenizer behaves that way, whatever the folder is called. */
static void set_name(Export *export, const Vocabulary *vocabulary)
{
    static const char *const required[] = {"<s>", "</s>", "<unk>", "<|endoftext|>"};
    bool like_phi3 = vocabulary->strips_after;
    for (size_t i = 0; i < G_N_ELEMENTS(required); i++)
        like_phi3 &= vocabulary_find(vocabulary, required[i]) != NO_TOKEN;

    g_autofree char *given = g_utf8_make_valid(export->model->name, -1);
    g_autoptr(GRegex) trigger = g_regex_new("(phi)-?3", G_REGEX_CASELESS, 0, NULL);
    g_autofree char *name = NULL;
    if (like_phi3)
        name = g_strconcat(given, g_regex_match(trigger, given, 0, NULL) ? "" : " (phi3)", NULL);
    else
        name = g_regex_replace(trigger, given, -1, 0, "\\1 3", 0, NULL);
    gguf_set_string(export->metadata, "general.name", name);

    if (vocabulary->strips_before || (vocabulary->strips_after && !like_phi3))
        warnings_add(export->warnings, "token-strips-space",
                     "%s: some added tokens swallow the white space beside them (lstrip, rstrip), "
                     "which llama.cpp keeps; leave it out of prompts",
                     export->model->path);
}

bool special_tokens_export(Export *export, const Vocabulary *vocabulary, JsonSettings *model_config,
                           GError **error)
{
    g_autoptr(JsonSettings) map = settings_read(export->model, "special_tokens_map.json", error);
    g_autoptr(JsonSettings) generation =
        map ? settings_read(export->model, "generation_config.json", error) : NULL;
    if (!generation)
        return false;
    /* transformers lets the older file win, unless the newer one lists the added tokens. */
    bool map_wins = !settings_get(vocabulary->config, "added_tokens_decoder");
    JsonSettings *first = map_wins ? map : vocabulary->config;
    JsonSettings *second = map_wins ? vocabulary->config : map;
    int64_t ids[ROLE_COUNT];
    for (size_t role = 0; role < ROLE_COUNT; role++) {
        ids[role] = id_by_text(export, vocabulary, first, roles[role].source);
        if (ids[role] == NO_TOKEN)
            ids[role] = id_by_text(export, vocabulary, second, roles[role].source);
        if (ids[role] == NO_TOKEN)
            ids[role] = id_by_number(export, vocabulary, generation, roles[role].source);
        if (ids[role] == NO_TOKEN)
            ids[role] = id_by_number(export, vocabulary, model_config, roles[role].source);
    }

    /* Without the keys of EOS and BOS llama.cpp would give their roles to ordinary tokens. */
    if (ids[ROLE_EOS] == NO_TOKEN)
        ids[ROLE_EOS] = customary_eos(vocabulary);
    int64_t named_eos = ids[ROLE_EOS];
    g_autoptr(json_t) displaced = json_object();
    set_frame(export, vocabulary, ids, displaced);
    if (ids[ROLE_EOS] == NO_TOKEN)
        settings_refuse(vocabulary->config, "eos_token",
                        "llama.cpp needs a token that ends a text; name one of the vocabulary's");
    if (ids[ROLE_BOS] == NO_TOKEN)
        ids[ROLE_BOS] = ids[ROLE_EOS];

    for (size_t role = 0; role < ROLE_COUNT; role++)
        if (ids[role] != NO_TOKEN)
            gguf_set_u32(export->metadata,
                         text_short("tokenizer.ggml.%s_token_id", roles[role].target).text,
                         (uint32_t)ids[role]);
    set_name(export, vocabulary);
    return settings_ok(map, error) && settings_ok(generation, error) &&
           settings_ok(model_config, error) && settings_ok(vocabulary->config, error) &&
           (!vocabulary->details || settings_ok(vocabulary->details, error)) &&
           stop_tokens_export(export, vocabulary, named_eos, error) &&
           chat_template_export(export, vocabulary->config, displaced, error);
}
