#include "container/local_paths.h"

#include "base/json.h"

#include <string.h>

/* How a path starts on Unix and on Windows. One name after a slash is a command, such as /think. */
#define ROOT "(?:file://|~\\w*|\\.\\.?)?/|[A-Za-z]:[\\\\/]|\\\\\\\\"
#define WHOLE_PATH "^(?!/[^/]*$)(?:" ROOT ")[^\\n]+$"
#define FOLDERS_IN_TEXT "(?<![^\\s=\"'(])(?:" ROOT ")(?:[^\\s\"'\\\\/]+[\\\\/])+(?=[^\\s\"'])"

/* The keys of text that the model is given or writes, and of what only looks like a path. */
#define MEANING_KEYS                                                                               \
    "^added_tokens|tokens?$|template|^prompts$|prompt$|label|thumbnail|regex|pattern|^stop"
#define LOCATION_KEYS "(^|_)(file|path|dir|folder)$"
/* from_pretrained's arguments get saved with the settings, and a login may be among them. */
#define CREDENTIAL_KEYS "^(use_auth|auth|access|hf|hub)_token$|api_key$"
#define HUB_TOKEN "^hf_[A-Za-z0-9]{20,}$"
/* "outputs/checkpoint-500" has the shape of a name on the hub, but is none. */
#define HUB_NAME "^(\\w[\\w.-]*/)?(?!checkpoint-)\\w[\\w.-]*$"

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0);
}

char *local_paths_last_name(const char *path)
{
    g_autofree char *slashed = g_strdelimit(g_strdup(path), "\\", '/');
    return g_path_get_basename(slashed);
}

/* A new string. */
static char *strip_text(const char *text)
{
    if (matches(WHOLE_PATH, text))
        return local_paths_last_name(text);
    g_autoptr(GRegex) folders = g_regex_new(FOLDERS_IN_TEXT, G_REGEX_RAW, 0, NULL);
    char *stripped = g_regex_replace_literal(folders, text, -1, 0, "", 0, NULL);
    return stripped ? stripped : g_strdup(text);
}

static bool is_location(const char *key, const json_t *value)
{
    const char *text = json_string_value(value);
    if (!text || !strpbrk(text, "/\\"))
        return false;
    if (g_str_has_suffix(key, "name_or_path"))
        return !matches(HUB_NAME, text);
    return matches(LOCATION_KEYS, key) && matches(WHOLE_PATH, text);
}

static bool is_credential(const char *key, const json_t *value)
{
    const char *text = json_string_value(value);
    return text && (matches(CREDENTIAL_KEYS, key) || matches(HUB_TOKEN, text));
}

static bool may_hold_path(const char *key, const json_t *value)
{
    const char *text = json_string_value(value);
    if (!text)
        return json_object_size(value) + json_array_size(value) > 0 && !matches(MEANING_KEYS, key);
    /* ComfyUI's "prompt" is a graph of nodes, as JSON. */
    return strpbrk(text, "/\\") &&
           (!matches(MEANING_KEYS, key) || (g_str_equal(key, "prompt") && *text == '{'));
}

/* NOLINTBEGIN(misc-no-recursion): the parser limits the depth, and each level of JSON in a string
 * doubles its backslashes. */
static bool strip_string(json_t *string, bool names_class)
{
    const char *text = json_string_value(string);
    if (!strpbrk(text, "/\\") || strlen(text) != json_string_length(string))
        return false;
    g_autoptr(json_t) inner = json_loads(text, 0, NULL);
    g_autofree char *stripped = NULL;
    if (inner && local_paths_strip_json(inner))
        stripped = json_dumps(inner, JSON_COMPACT);
    else if (names_class && matches(WHOLE_PATH, text) && strstr(text, "--"))
        stripped = g_strdup(g_strrstr(text, "--") + strlen("--")); /* from FOLDER--MODULE.CLASS */
    else if (!inner)
        stripped = strip_text(text);
    if (!stripped || g_str_equal(stripped, text))
        return false;
    json_string_set(string, stripped);
    return true;
}

static bool strip_value(json_t *value, bool names_class)
{
    if (json_is_string(value))
        return strip_string(value, names_class);
    bool changed = false;
    size_t i;
    const char *key;
    json_t *inner;
    void *next;
    json_array_foreach (value, i, inner)
        changed |= strip_value(inner, names_class);
    json_object_foreach_safe(value, next, key, inner)
    {
        if (is_location(key, inner) || is_credential(key, inner) ||
            (strpbrk(key, "/\\") && matches(WHOLE_PATH, key))) {
            json_object_del(value, key);
            changed = true;
        } else if (may_hold_path(key, inner)) {
            changed |= strip_value(inner, names_class || g_str_equal(key, "auto_map"));
        }
    }
    return changed;
}

bool local_paths_strip_json(json_t *object)
{
    /* Loaders set these anew, so at the top even a name that may be the hub's can go. */
    static const char *const origins[] = {"_name_or_path", "name_or_path"};
    bool changed = false;
    for (size_t i = 0; i < G_N_ELEMENTS(origins); i++) {
        const char *origin = member_text(object, origins[i]);
        if (origin && strpbrk(origin, "/\\"))
            changed |= json_object_del(object, origins[i]) == 0;
    }
    if (member_text(object, "token"))
        changed |= json_object_del(object, "token") == 0;
    return strip_value(object, false) || changed;
}
/* NOLINTEND(misc-no-recursion) */

void local_paths_strip_gguf(GgufMetadata *metadata)
{
    for (guint i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        bool is_quantizers = g_str_has_prefix(field->key, "quantize.");
        if (field->type != GGUF_STRING || g_str_has_prefix(field->key, "tokenizer.") ||
            matches(MEANING_KEYS, field->key))
            continue;
        g_autofree char *key = g_strdup(field->key);
        g_autofree char *text = gguf_get_string(metadata, key);
        /* llama-quantize records the matrix and its text as they were typed, so relative too. */
        g_autofree char *stripped =
            is_quantizers && *text ? local_paths_last_name(text) : strip_text(text);
        if (!g_str_equal(stripped, text))
            gguf_set_string(metadata, key, stripped);
    }
}
