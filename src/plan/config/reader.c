#include "plan/config/reader.h"

#include "base/input_limits.h"
#include "base/path.h"
#include "plan/resolved_target.h"

#include <string.h>

enum { MAX_IGNORED_NAMES = 24 };

static GStrv split_keys(const char *keys)
{
    return g_strsplit(keys ? keys : "", " ", -1);
}

static const char *key_among(GStrv keys, const char *typed)
{
    for (; *keys; keys++)
        if (text_same_word(typed, *keys))
            return *keys;
    return NULL;
}

static void note_ignored(ConfigReader *reader, const YamlEntry *entry, const char *prefix)
{
    const YamlNode *value = entry->value;
    if (value->kind != NODE_NULL && (!value->entries || node_count(value) > 0))
        g_array_append_vals(reader->ignored, &(IgnoredField){prefix, entry->key}, 1);
}

static const char *nearest_key(const YamlNode *key, GStrv keys)
{
    return text_nearest(text_short("%s", key->text).text, (const char *const *)keys);
}

static bool refuse_key(const YamlNode *key, const YamlSection *section, GError **error)
{
    g_autofree char *joined = g_strjoin(" ", section->read, section->ignored, NULL);
    g_auto(GStrv) keys = split_keys(joined);
    const char *nearest = nearest_key(key, keys);
    g_autofree char *list = g_strjoinv(", ", keys);
    return node_fail(key, error, "unknown key '%s'; %s keys are %s",
                     text_short("%s%s", section->prefix, key->text).text,
                     nearest ? text_short("did you mean %s? The", nearest).text : "the", list);
}

static bool is_misspelling(const YamlNode *key, GStrv read)
{
    const char *nearest = nearest_key(key, read);
    return nearest && text_distance(key->text, nearest) <= strlen(nearest) / 3;
}

/* Settings may be gathered under any name, for aliases to use elsewhere. */
static bool only_holds_anchor(const YamlEntry *entry, GStrv read)
{
    return entry->value->reused &&
           (entry->value->kind == NODE_MAP ? !is_misspelling(entry->key, read)
                                           : !nearest_key(entry->key, read));
}

bool reader_section(ConfigReader *reader, const YamlNode *node, const YamlSection *section,
                    GError **error)
{
    g_auto(GStrv) read = split_keys(section->read);
    g_auto(GStrv) ignored = split_keys(section->ignored);
    g_auto(GStrv) skipped = split_keys(section->skipped);
    if (node && node->kind != NODE_MAP)
        return node_fail(node, error, "expected indented lines here, such as '%s: ...'", read[0]);

    for (size_t i = 0; i < node_count(node); i++) {
        const YamlEntry *entry = node_entry(node, i);
        const YamlNode *key = entry->key;
        if (key_among(read, key->text)) {
            const YamlEntry *first = node_find(node, key->text);
            if (first != entry && !entry->merged)
                return node_fail(key, error, "duplicate key '%s', first on line %zu; keep one",
                                 key->text, first->key->line);
        } else if (!key_among(skipped, key->text) && !only_holds_anchor(entry, read)) {
            if (!key_among(ignored, key->text) && (!section->open || is_misspelling(key, read)))
                return refuse_key(key, section, error);
            note_ignored(reader, entry, section->prefix);
        }
    }
    return true;
}

void reader_ignore(ConfigReader *reader, const YamlNode *map, const char *prefix, const char *key)
{
    const YamlEntry *entry = node_find(map, key);
    if (entry)
        note_ignored(reader, entry, prefix);
}

static int compare_lines(const void *a, const void *b)
{
    size_t first = ((const IgnoredField *)a)->key->line,
           second = ((const IgnoredField *)b)->key->line;
    return (first > second) - (first < second);
}

void reader_report_ignored(ConfigReader *reader)
{
    guint count = reader->ignored->len;
    if (count == 0)
        return;
    g_array_sort(reader->ignored, compare_lines);
    const IgnoredField *ignored = &g_array_index(reader->ignored, IgnoredField, 0);
    g_autoptr(GString) names = g_string_new(NULL);
    for (guint i = 0; i < MIN(count, MAX_IGNORED_NAMES); i++)
        g_string_append_printf(names, "%s%s", i ? ", " : "",
                               text_short("%s%s", ignored[i].prefix, ignored[i].key->text).text);
    if (count > MAX_IGNORED_NAMES)
        g_string_append_printf(names, " and %u more", count - MAX_IGNORED_NAMES);
    reader_warn(reader, ignored->key, "no-effect", "%s no effect here: %s",
                count == 1 ? "this field has" : "these fields have", names->str);
}

void reader_warn(ConfigReader *reader, const YamlNode *node, const char *id, const char *format,
                 ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *place = node_place(node);
    warnings_add(reader->warnings, id, "%s: %s", place, message);
}

void reader_put(ConfigReader *reader, OptionId option, const YamlNode *node, const char *text)
{
    g_autofree char *place = node_place(node);
    plan_put(reader->plan, option, text, place);
}

bool reader_set(ConfigReader *reader, OptionId option, const YamlNode *node, const char *text,
                GError **error)
{
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(GError) problem = NULL;
    g_autofree char *standard = option_normalize(option, text, warnings, &problem);
    if (!standard)
        return node_fail(node, error, "%s", problem->message);
    reader_put(reader, option, node, standard);
    for (guint i = 0; i < warnings->len; i++)
        reader_warn(reader, node, warning_at(warnings, i)->id, "%s", warning_at(warnings, i)->text);
    return true;
}

bool reader_take(ConfigReader *reader, OptionId option, const YamlNode *node, GError **error)
{
    g_autofree char *allowed = option_allowed(option);
    return !node || (field_is_text(node, allowed, error) &&
                     reader_set(reader, option, node, node->text, error));
}

bool field_is_text(const YamlNode *node, const char *wanted, GError **error)
{
    if (node && node->kind != NODE_TEXT)
        return node_fail(node, error, "expected plain text here: %s", wanted);
    return !node || strlen(node->text) <= LIMIT_MANIFEST_WORD_BYTES ||
           node_fail(node, error, "the value passes the limit of %d bytes; see quantplan(5)",
                     LIMIT_MANIFEST_WORD_BYTES);
}

bool field_boolean(const YamlNode *node, bool *flag, GError **error)
{
    if (!node || !field_is_text(node, "true or false", error))
        return !node;
    g_autoptr(GError) problem = NULL;
    g_autofree char *word = option_normalize(OPTION_QUANTIZE, node->text, NULL, &problem);
    if (!word)
        return node_fail(node, error, "%s", problem->message);
    *flag = g_str_equal(word, "true");
    return true;
}

bool field_integer(const YamlNode *node, int min, int max, int *number, GError **error)
{
    ShortText wanted = text_short("a whole number from %d to %d", min, max);
    if (!node || !field_is_text(node, wanted.text, error))
        return !node;
    char *end;
    double value = g_ascii_strtod(node->text, &end);
    if (end == node->text || end[strspn(end, " ")] || !(value >= min && value <= max) ||
        value != (int)value)
        return node_fail(node, error, "'%s' is not %s", node->text, wanted.text);
    *number = (int)value;
    return true;
}

bool field_word(const YamlNode *node, const char *what, const char *const *words, size_t *index,
                GError **error)
{
    g_autofree char *list = g_strjoinv(", ", (char **)words);
    if (!node || !field_is_text(node, list, error))
        return !node;
    g_autofree char *typed = g_strstrip(g_strdup(node->text));
    for (size_t i = 0; words[i]; i++) {
        if (text_same_word(typed, words[i])) {
            *index = i;
            return true;
        }
    }
    g_autoptr(GError) problem = NULL;
    option_refuse_choice(typed, what, words, &problem);
    return node_fail(node, error, "%s", problem->message);
}

size_t field_item_count(const YamlNode *node)
{
    return node_is(node, NODE_LIST) ? node_count(node) : node != NULL;
}

const YamlNode *field_item(const YamlNode *node, size_t index)
{
    return node->kind == NODE_LIST ? node_entry(node, index)->value : node;
}

bool foreign_set_path(ConfigReader *reader, OptionId option, const YamlNode *node, const char *text,
                      GError **error)
{
    g_autofree char *path = path_expand_home(text);
    return reader_set(reader, option, node, path, error);
}

bool foreign_set_output(ConfigReader *reader, const YamlNode *node, const char *path,
                        GError **error)
{
    bool is_folder = *path && !path_ends_in(path, ".gguf") && !path_ends_in(path, ".safetensors");
    g_autofree char *output = is_folder ? g_build_filename(path, "/", NULL) : g_strdup(path);
    reader_put(reader, OPTION_PARENTS, node, "true");
    return foreign_set_path(reader, OPTION_OUTPUT, node, output, error);
}

bool foreign_take_dtype(ConfigReader *reader, const YamlNode *node, GError **error)
{
    if (!node || !field_is_text(node, "auto, float32, float16 or bfloat16", error))
        return !node;
    g_autofree char *lower = g_strstrip(g_ascii_strdown(node->text, -1));
    const char *name = lower + (g_str_has_prefix(lower, "torch.") ? strlen("torch.") : 0);
    return g_str_equal(name, "auto") ||
           reader_set(reader, OPTION_DTYPE, node, g_str_equal(name, "float") ? "F32" : name, error);
}
