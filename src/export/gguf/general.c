#include "export/gguf/general.h"

#include <string.h>

typedef enum {
    PART_BASENAME,
    PART_FINETUNE,
    PART_VERSION,
    PART_SIZE,
    PART_TYPE,
    PART_COUNT
} NamePart;

/* Past this, it is no name. */
enum { MAX_WORDS = 32 };

static bool matches(const char *pattern, const char *word)
{
    return g_regex_match_simple(pattern, word, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

/* What a word is by its own looks; PART_BASENAME for an ordinary one. */
static NamePart part_of(const char *word, bool is_first, bool has_size)
{
    if (matches("^(v|iter)?\\d+(\\.\\d+)*$", word))
        return PART_VERSION;
    if (matches("^(i?q\\d(_\\w)*|b?fp?(16|32))$", word))
        return PART_TYPE;
    if (is_first)
        return PART_BASENAME;
    /* Thousands are a context's length. */
    if (matches("^(a|e|\\d+x)?\\d+([._]\\d+)?[mbt]\\d?$", word) ||
        (!has_size && matches("^(mini|small|medium|large|x?xl)$", word)))
        return PART_SIZE;
    if (!g_ascii_isalpha(*word) || matches("^(chat|instruct|vision|lora)$", word))
        return PART_FINETUNE;
    return PART_BASENAME;
}

/* Gives each part's words, joined by hyphens, as a new string or NULL. The base name runs to its
 * last ordinary word, or to a version before the size, as in Llama-3.1-8B. */
static void split(const char *name, char *parts[PART_COUNT])
{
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
        parts[part] = before ? g_strjoin("-", before, words[i], NULL) : g_strdup(words[i]);
    }
}

static void free_parts(char *parts[PART_COUNT])
{
    for (NamePart part = 0; part < PART_COUNT; part++)
        g_free(parts[part]);
}

void model_name_export(const char *name, GgufMetadata *metadata)
{
    static const char *const keys[] = {[PART_BASENAME] = "general.basename",
                                       [PART_FINETUNE] = "general.finetune",
                                       [PART_VERSION] = "general.version"};
    char *parts[PART_COUNT] = {0};
    split(name, parts);
    bool in_style =
        !strchr(name, ' ') && (parts[PART_SIZE] || parts[PART_FINETUNE] || parts[PART_VERSION]);
    for (size_t part = 0; in_style && part < G_N_ELEMENTS(keys); part++)
        if (parts[part])
            gguf_set_string(metadata, keys[part], parts[part]);
    free_parts(parts);
}

char *model_name_version(const char *name)
{
    char *parts[PART_COUNT] = {0};
    split(name, parts);
    char *version = g_steal_pointer(&parts[PART_VERSION]);
    free_parts(parts);
    return version;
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
