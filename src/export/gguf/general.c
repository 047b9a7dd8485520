#include "export/gguf/general.h"

#include "export/settings.h"

#include <math.h>
#include <string.h>

typedef enum {
    PART_BASENAME,
    PART_FINETUNE,
    PART_VERSION,
    PART_SIZE,
    PART_TYPE,
    PART_COUNT
} NamePart;

/* Words past this many stay joined to the last. */
enum { MAX_WORDS = 32 };

static bool matches(const char *pattern, const char *word)
{
    return g_regex_match_simple(pattern, word, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

/* The part of a name that a word looks like; PART_BASENAME for an ordinary word. */
static NamePart part_of(const char *word, bool is_first, bool has_size)
{
    if (matches("^(v|iter)?\\d+(\\.\\d+)*$", word))
        return PART_VERSION;
    if (matches("^(i?q\\d(_\\w)*|b?fp?(16|32))$", word))
        return PART_TYPE;
    if (is_first)
        return PART_BASENAME;
    /* A size counts millions or more, since a count in thousands is a context length. */
    if (matches("^(a|e|\\d+x)?\\d+([._]\\d+)?[mbt]\\d?$", word) ||
        (!has_size && matches("^(mini|small|medium|large|x?xl)$", word)))
        return PART_SIZE;
    if (!g_ascii_isalpha(*word) || matches("^(chat|instruct|vision|lora)$", word))
        return PART_FINETUNE;
    return PART_BASENAME;
}

/* A new array with each part's words, joined by hyphens; "" for a part that the name lacks. The
 * base name runs to its last ordinary word, or to a version before the size, as in
 * Llama-3.1-8B. */
static GStrv split(const char *name)
{
    GStrv parts = g_new0(char *, PART_COUNT + 1);
    for (NamePart part = 0; part < PART_COUNT; part++)
        parts[part] = g_strdup("");
    g_auto(GStrv) words = g_strsplit(name, "-", MAX_WORDS);
    bool has_size = matches("-\\d+([._]\\d+)?[mbt](-|$)", name);
    NamePart kinds[MAX_WORDS];
    size_t count = g_strv_length(words);
    for (size_t i = 0; i < count; i++)
        kinds[i] = part_of(words[i], i == 0, has_size);
    size_t leading = 0;
    while (leading < count && (kinds[leading] == PART_BASENAME || kinds[leading] == PART_VERSION))
        leading++;
    bool all_leading = leading == count;
    while (all_leading && leading > 0 && kinds[leading - 1] == PART_VERSION)
        leading--;

    for (size_t i = 0; i < count; i++) {
        NamePart part = kinds[i] == PART_BASENAME ? PART_FINETUNE : kinds[i];
        if (i < leading)
            part = PART_BASENAME;
        if (!*words[i])
            continue;
        g_autofree char *before = parts[part];
        parts[part] = g_strconcat(before, *before ? "-" : "", words[i], NULL);
    }
    return parts;
}

void model_name_export(const char *name, GgufMetadata *metadata)
{
    static const char *const keys[] = {[PART_BASENAME] = "general.basename",
                                       [PART_FINETUNE] = "general.finetune",
                                       [PART_VERSION] = "general.version"};
    g_auto(GStrv) parts = split(name);
    bool in_style =
        !strchr(name, ' ') && (*parts[PART_SIZE] || *parts[PART_FINETUNE] || *parts[PART_VERSION]);
    for (size_t part = 0; in_style && part < G_N_ELEMENTS(keys); part++)
        if (*parts[part])
            gguf_set_string(metadata, keys[part], parts[part]);
}

char *model_name_version(const char *name)
{
    g_auto(GStrv) parts = split(name);
    return *parts[PART_VERSION] ? g_strdup(parts[PART_VERSION]) : NULL;
}

char *model_name_title(const char *name)
{
    g_auto(GStrv) words = g_strsplit(name, "-", -1);
    for (char **word = words; *word; word++) {
        bool is_version = **word == 'v' && g_ascii_isdigit((*word)[1]);
        if (!is_version && !strpbrk(*word, G_CSET_A_2_Z))
            **word = g_ascii_toupper(**word);
    }
    return g_strjoinv(" ", words);
}

/* Of two settings for one key, the later wins. The settings that transformers lacks have
 * llama.cpp's names. */
static const struct {
    const char *setting;
    const char *key;
    bool whole;
} samplers[] = {
    {"top_k", "top_k", true},
    {"top_p", "top_p", false},
    {"min_p", "min_p", false},
    {"xtc_probability", "xtc_probability", false},
    {"xtc_threshold", "xtc_threshold", false},
    {"temperature", "temp", false},
    {"penalty_last_n", "penalty_last_n", true},
    {"repetition_penalty", "penalty_repeat", false},
    {"penalty_repeat", "penalty_repeat", false},
    {"mirostat", "mirostat", true},
    {"mirostat_tau", "mirostat_tau", false},
    {"mirostat_eta", "mirostat_eta", false},
};

bool sampling_export(Export *export, GError **error)
{
    const Model *model = export->model;
    g_autoptr(JsonSettings) settings = settings_read(model, "generation_config.json", error);
    if (!settings)
        return false;
    /* Older models have these settings in config.json, where they count only if it samples. */
    if (!settings->values && json_is_true(json_object_get(model->config, "do_sample"))) {
        settings_free(settings);
        settings = settings_new(model, "config.json", json_incref(model->config));
    }

    for (size_t i = 0; i < G_N_ELEMENTS(samplers); i++) {
        const json_t *value = settings_get(settings, samplers[i].setting);
        if (!value)
            continue;
        double number = json_number_value(value);
        ShortText key = text_short("general.sampling.%s", samplers[i].key);
        if (!json_is_number(value) || fabs(number) > INT32_MAX ||
            (samplers[i].whole && number != floor(number)))
            settings_refuse(settings, samplers[i].setting, "it must be a %snumber; correct it",
                            samplers[i].whole ? "whole " : "");
        else if (samplers[i].whole)
            gguf_set_i32(export->metadata, key.text, (int32_t)number);
        else
            gguf_set_f32(export->metadata, key.text, (float)number);
    }
    const char *sequence = settings_text(settings, "sequence", NULL);
    if (sequence)
        gguf_set_string(export->metadata, "general.sampling.sequence", sequence);
    /* llama.cpp is greedy at a temperature of 0. */
    if (!settings_flag(settings, "do_sample", true))
        gguf_set_f32(export->metadata, "general.sampling.temp", 0);
    return settings_ok(settings, error);
}
