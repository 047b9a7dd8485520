#include "plan/config/reader.h"

#include "base/input_limits.h"

#include <string.h>

enum { MOST_IDLE_NAMES = 24 };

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

static void note_idle(Reading *reading, const Entry *entry, const char *prefix)
{
    const Node *value = entry->value;
    if (value->kind != NODE_NULL && (!value->entries || node_count(value) > 0))
        g_array_append_vals(reading->idle, &(Idle){prefix, entry->key}, 1);
}

static const char *nearest_key(const Node *key, GStrv keys)
{
    return text_nearest(text_short("%s", key->text).text, (const char *const *)keys);
}

static bool refuse_key(const Node *key, const Section *section, GError **error)
{
    g_autofree char *joined = g_strjoin(" ", section->read, section->idle, NULL);
    g_auto(GStrv) keys = split_keys(joined);
    const char *nearest = nearest_key(key, keys);
    g_autofree char *list = g_strjoinv(", ", keys);
    return node_fail(key, error, "unknown key '%s'; %s keys are %s",
                     text_short("%s%s", section->prefix, key->text).text,
                     nearest ? text_short("did you mean %s? The", nearest).text : "the", list);
}

static bool is_slip(const Node *key, GStrv read)
{
    const char *nearest = nearest_key(key, read);
    return nearest && text_distance(key->text, nearest) <= strlen(nearest) / 3;
}

/* Settings may be gathered under any name, for aliases to use elsewhere. */
static bool only_holds_anchor(const Entry *entry, GStrv read)
{
    return entry->value->reused &&
           (entry->value->kind == NODE_MAP ? !is_slip(entry->key, read)
                                           : !nearest_key(entry->key, read));
}

bool reading_section(Reading *reading, const Node *node, const Section *section, GError **error)
{
    g_auto(GStrv) read = split_keys(section->read);
    g_auto(GStrv) idle = split_keys(section->idle);
    g_auto(GStrv) skipped = split_keys(section->skipped);
    if (node && node->kind != NODE_MAP)
        return node_fail(node, error, "expected indented lines here, such as '%s: ...'", read[0]);

    for (size_t i = 0; i < node_count(node); i++) {
        const Entry *entry = node_entry(node, i);
        const Node *key = entry->key;
        if (key_among(read, key->text)) {
            const Entry *first = node_find(node, key->text);
            if (first != entry && !entry->merged)
                return node_fail(key, error, "duplicate key '%s', first on line %zu; keep one",
                                 key->text, first->key->line);
        } else if (!key_among(skipped, key->text) && !only_holds_anchor(entry, read)) {
            if (!key_among(idle, key->text) && (!section->open || is_slip(key, read)))
                return refuse_key(key, section, error);
            note_idle(reading, entry, section->prefix);
        }
    }
    return true;
}

void reading_idle(Reading *reading, const Node *map, const char *prefix, const char *key)
{
    const Entry *entry = node_find(map, key);
    if (entry)
        note_idle(reading, entry, prefix);
}

static int compare_lines(const void *a, const void *b)
{
    size_t first = ((const Idle *)a)->key->line, second = ((const Idle *)b)->key->line;
    return (first > second) - (first < second);
}

void reading_report_idle(Reading *reading)
{
    guint count = reading->idle->len;
    if (count == 0)
        return;
    g_array_sort(reading->idle, compare_lines);
    const Idle *idle = &g_array_index(reading->idle, Idle, 0);
    g_autoptr(GString) names = g_string_new(NULL);
    for (guint i = 0; i < MIN(count, MOST_IDLE_NAMES); i++)
        g_string_append_printf(names, "%s%s", i ? ", " : "",
                               text_short("%s%s", idle[i].prefix, idle[i].key->text).text);
    if (count > MOST_IDLE_NAMES)
        g_string_append_printf(names, " and %u more", count - MOST_IDLE_NAMES);
    reading_warn(reading, idle->key, "%s no effect here: %s",
                 count == 1 ? "this field has" : "these fields have", names->str);
}

void reading_warn(Reading *reading, const Node *node, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *place = node_place(node);
    warnings_add(reading->warnings, "%s: %s", place, message);
}

void reading_put(Reading *reading, OptionId option, const Node *node, const char *text)
{
    g_autofree char *place = node_place(node);
    plan_put(reading->plan, option, text, place);
}

bool reading_set(Reading *reading, OptionId option, const Node *node, const char *text,
                 GError **error)
{
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(GError) problem = NULL;
    g_autofree char *standard = option_normalize(option, text, warnings, &problem);
    if (!standard)
        return node_fail(node, error, "%s", problem->message);
    reading_put(reading, option, node, standard);
    for (guint i = 0; i < warnings->len; i++)
        reading_warn(reading, node, "%s", (char *)warnings->pdata[i]);
    return true;
}

bool reading_take(Reading *reading, OptionId option, const Node *node, GError **error)
{
    g_autofree char *allowed = option_allowed(option);
    return !node || (field_is_text(node, allowed, error) &&
                     reading_set(reading, option, node, node->text, error));
}

bool field_is_text(const Node *node, const char *wanted, GError **error)
{
    if (node && node->kind != NODE_TEXT)
        return node_fail(node, error, "expected plain text here: %s", wanted);
    return !node || strlen(node->text) <= LIMIT_MANIFEST_WORD_BYTES ||
           node_fail(node, error, "the value passes the limit of %d bytes; see quantplan(5)",
                     LIMIT_MANIFEST_WORD_BYTES);
}

bool field_truth(const Node *node, bool *truth, GError **error)
{
    if (!node || !field_is_text(node, "true or false", error))
        return !node;
    g_autoptr(GError) problem = NULL;
    g_autofree char *word = option_normalize(OPTION_QUANTIZE, node->text, NULL, &problem);
    if (!word)
        return node_fail(node, error, "%s", problem->message);
    *truth = g_str_equal(word, "true");
    return true;
}

bool field_integer(const Node *node, int least, int most, int *number, GError **error)
{
    ShortText wanted = text_short("a whole number from %d to %d", least, most);
    if (!node || !field_is_text(node, wanted.text, error))
        return !node;
    char *end;
    double value = g_ascii_strtod(node->text, &end);
    if (end == node->text || end[strspn(end, " ")] || !(value >= least && value <= most) ||
        value != (int)value)
        return node_fail(node, error, "'%s' is not %s", node->text, wanted.text);
    *number = (int)value;
    return true;
}

bool field_word(const Node *node, const char *what, const char *const *words, size_t *index,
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

size_t field_item_count(const Node *node)
{
    return node_is(node, NODE_LIST) ? node_count(node) : node != NULL;
}

const Node *field_item(const Node *node, size_t index)
{
    return node->kind == NODE_LIST ? node_entry(node, index)->value : node;
}
