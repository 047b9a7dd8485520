#include "export/gguf/tokenizer/keys.h"

#include "base/embedded.h"
#include "export/gguf/tokenizer/chat_template.h"
#include "export/gguf/tokenizer/pre_tokenizer.h"

#include <string.h>

typedef enum { FRAME_BEFORE, FRAME_AFTER, FRAME_ENDS } FrameEnd;

/* The tokens that a tokenizer adds before and after every text. */
typedef struct {
    int64_t outermost[FRAME_ENDS]; /* or NO_TOKEN */
    size_t counts[FRAME_ENDS];     /* of those that a post-processor adds */
} AddedTokenFrame;

typedef enum {
    ROLE_BOS = FRAME_BEFORE,
    ROLE_EOS = FRAME_AFTER,
    ROLE_SEP,
    ROLE_UNKNOWN = 5,
    ROLE_COUNT = 8
} SpecialRole;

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

static void frame_add(AddedTokenFrame *frame, const Vocabulary *vocabulary, FrameEnd end,
                      const json_t *id)
{
    if (!json_is_integer(id) || json_integer_value(id) < 0 ||
        json_integer_value(id) >= vocabulary->count) {
        settings_refuse(vocabulary->details, "post_processor",
                        "it adds a token that the vocabulary lacks; correct it");
        return;
    }
    frame->outermost[end] = json_integer_value(id);
    frame->counts[end]++;
}

/* Adds the tokens of a TemplateProcessing step, from the text outwards. An item of the template may
 * stand for several tokens. */
static void frame_add_template(AddedTokenFrame *frame, const Vocabulary *vocabulary,
                               const json_t *step)
{
    const json_t *items = json_object_get(step, "single");
    size_t count = json_array_size(items), text = 0;
    while (text < count && !json_object_get(json_array_get(items, text), "Sequence"))
        text++;
    for (FrameEnd end = FRAME_BEFORE; end <= FRAME_AFTER; end++) {
        bool before = end == FRAME_BEFORE;
        for (size_t i = before ? text - 1 : text + 1; i < count; i = before ? i - 1 : i + 1) {
            const json_t *item = json_object_get(json_array_get(items, i), "SpecialToken");
            const json_t *entry =
                json_object_get(json_object_get(step, "special_tokens"), member_text(item, "id"));
            const json_t *ids = json_object_get(entry, "ids");
            size_t length = json_array_size(ids);
            if (!ids)
                frame_add(frame, vocabulary, end, NULL);
            for (size_t k = 0; k < length; k++)
                frame_add(frame, vocabulary, end, json_array_get(ids, before ? length - 1 - k : k));
        }
    }
}

/* `bos` and `eos` are the tokens that the files name so. Where there is a tokenizer.json,
 * transformers goes by its post-processor, and ignores add_bos_token and add_eos_token; a few
 * classes replace the post-processor. A mistake is left in the settings. */
static AddedTokenFrame frame_find(const Vocabulary *vocabulary, int64_t bos, int64_t eos)
{
    AddedTokenFrame frame = {.outermost = {NO_TOKEN, NO_TOKEN}};
    JsonSettings *config = vocabulary->config;
    g_autoptr(json_t) data = embedded_json("tokenizers.json");
    const json_t *by_class =
        json_object_get(json_object_get(data, "classes_that_decide_bos"), vocabulary->class);
    if (!vocabulary->details) {
        bool by_default =
            by_class ? json_is_true(by_class) : vocabulary->kind != VOCABULARY_BYTE_LEVEL;
        if (settings_flag(config, "add_bos_token", by_default))
            frame.outermost[FRAME_BEFORE] = bos;
        if (settings_flag(config, "add_eos_token", false))
            frame.outermost[FRAME_AFTER] = eos;
        return frame;
    }
    if (by_class) {
        frame.outermost[FRAME_BEFORE] = json_is_true(by_class) ? bos : NO_TOKEN;
        return frame;
    }
    g_autoptr(json_t) steps = tokenizer_steps(vocabulary->details, "post_processor");
    size_t i;
    json_t *step;
    json_array_foreach (steps, i, step) {
        if (json_object_get(step, "single")) {
            frame_add_template(&frame, vocabulary, step);
        } else if (json_object_get(step, "cls")) { /* BERT's and RoBERTa's, as [text, id] */
            frame_add(&frame, vocabulary, FRAME_BEFORE,
                      json_array_get(json_object_get(step, "cls"), 1));
            frame_add(&frame, vocabulary, FRAME_AFTER,
                      json_array_get(json_object_get(step, "sep"), 1));
        }
    }
    return frame;
}

/* llama.cpp can add only BOS and EOS, so another token that is added to every text takes that role.
 * `displaced` gets the texts of the tokens that lose their roles, under the names that chat
 * templates use. */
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

/* Whether a pair of texts has two tokens between them, as RoBERTa's has. */
static bool doubles_separator(const Vocabulary *vocabulary)
{
    if (!vocabulary->details)
        return settings_flag(vocabulary->config, "add_sep_token", false);
    const json_t *pair = json_object_get(
        tokenizer_step(vocabulary->details, "post_processor", "TemplateProcessing"), "pair");
    size_t texts = 0, between = 0;
    for (size_t i = 0; i < json_array_size(pair); i++) {
        bool is_text = json_object_get(json_array_get(pair, i), "Sequence") != NULL;
        texts += is_text;
        between += !is_text && texts == 1;
    }
    return between > 1 ||
           tokenizer_step(vocabulary->details, "post_processor", "RobertaProcessing");
}

/* A reranker's prompt is BOS, the query, EOS, SEP if add_sep_token is set, the document and EOS.
 * WordPiece ends every text with SEP instead of EOS, so an encoder's two are the same token. */
static void set_separator(Export *export, const Vocabulary *vocabulary, int64_t *ids)
{
    bool is_wordpiece = vocabulary->kind == VOCABULARY_WORDPIECE;
    bool doubles = gguf_get_bool(export->metadata, "tokenizer.ggml.add_eos_token", false) &&
                   doubles_separator(vocabulary);
    if (!is_wordpiece && !doubles)
        return;
    ids[ROLE_SEP] = ids[ROLE_EOS];
    gguf_set_bool(export->metadata, "tokenizer.ggml.add_sep_token", doubles);
    if (is_wordpiece && !gguf_get_bool(export->metadata, "tokenizer.ggml.add_bos_token", false))
        settings_refuse(vocabulary->details ? vocabulary->details : vocabulary->config,
                        vocabulary->details ? "post_processor" : "add_bos_token",
                        "llama.cpp puts every WordPiece text between [CLS] and [SEP]; check that "
                        "this is the model's tokenizer");
}

/* llama.cpp's default would be the id that BERT or T5 has for it. */
static void find_unknown(const Vocabulary *vocabulary, int64_t *ids)
{
    if (vocabulary->kind != VOCABULARY_WORDPIECE && vocabulary->kind != VOCABULARY_UNIGRAM)
        return;
    for (uint32_t id = 0; id < vocabulary->count; id++)
        if (vocabulary->tokens[id].type == TOKEN_UNKNOWN)
            ids[ROLE_UNKNOWN] = id;
    if (ids[ROLE_UNKNOWN] == NO_TOKEN)
        settings_refuse(vocabulary->config, "unk_token",
                        "llama.cpp needs a token for unknown text; name one of the vocabulary's");
}

/* If general.name contains "phi-3" or "phi3", llama.cpp strips the white space after special
 * tokens, and fails to load a vocabulary that lacks Phi-3's. So the name contains that exactly when
 * the tokenizer behaves so, whatever the folder is called. */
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
    /* In transformers special_tokens_map.json wins, unless tokenizer_config.json lists the added
     * tokens. */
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

    /* transformers' tokenizer classes assume one of these when no file names an EOS. Without keys
     * for EOS and BOS, llama.cpp would give their roles to ordinary tokens. */
    static const char *const customary[] = {"<|endoftext|>", "</s>", "<eos>"};
    for (size_t i = 0; ids[ROLE_EOS] == NO_TOKEN && i < G_N_ELEMENTS(customary); i++)
        ids[ROLE_EOS] = vocabulary_find(vocabulary, customary[i]);
    int64_t named_eos = ids[ROLE_EOS];
    g_autoptr(json_t) displaced = json_object();
    set_frame(export, vocabulary, ids, displaced);
    set_separator(export, vocabulary, ids);
    find_unknown(vocabulary, ids);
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
