#include "model/lora/names.h"

#include "base/embedded.h"
#include "base/json.h"
#include "model/lora/adapter.h"

#include <string.h>

struct CanonicalNames {
    json_t *groups;
    const json_t *wrappers;
    char *own_wrapper; /* the model's type and a dot, which most classes use; or NULL */
    /* Of KeyPattern. A rename's value is its replacement, and a chunk rule's a list of them. */
    GArray *renames, *chunks;
};

static void rules_add(GArray *rules, json_t *table)
{
    const char *pattern;
    json_t *replacement;
    json_object_foreach (table, pattern, replacement)
        key_patterns_add(rules, pattern, pattern, replacement);
}

/* Whether the model, or one of its parts such as vision_config, is of one of the types. */
static bool has_type(const Model *model, const json_t *types)
{
    if (model->architecture && list_has_text(types, model->architecture))
        return true;
    const char *key;
    json_t *part;
    json_object_foreach (model->config, key, part)
        if (member_text(part, "model_type") &&
            list_has_text(types, member_text(part, "model_type")))
            return true;
    return false;
}

CanonicalNames *canonical_names_new(const Model *model, const json_t *wrappers)
{
    CanonicalNames *names = g_new(CanonicalNames, 1);
    *names =
        (CanonicalNames){embedded_json("lora_modules.json"), wrappers,
                         model->architecture ? g_strconcat(model->architecture, ".", NULL) : NULL,
                         key_patterns_new(), key_patterns_new()};
    size_t i;
    json_t *group;
    json_array_foreach (names->groups, i, group) {
        const json_t *types = json_object_get(group, "model_types");
        if (types && !has_type(model, types))
            continue;
        rules_add(names->renames, json_object_get(group, "renames"));
        rules_add(names->chunks, json_object_get(group, "chunks"));
    }
    return names;
}

void canonical_names_free(CanonicalNames *names)
{
    g_array_unref(names->renames);
    g_array_unref(names->chunks);
    g_free(names->own_wrapper);
    json_decref(names->groups);
    g_free(names);
}

static char *without_wrappers(const CanonicalNames *names, const char *name)
{
    for (;;) {
        size_t length = list_prefix_length(names->wrappers, name);
        if (length == 0 && names->own_wrapper && g_str_has_prefix(name, names->own_wrapper))
            length = strlen(names->own_wrapper);
        if (length == 0)
            return g_strdup(name);
        name += length;
    }
}

char *canonical_name(const CanonicalNames *names, const char *name)
{
    char *current = without_wrappers(names, name);
    for (guint i = 0; i < names->renames->len; i++) {
        const KeyPattern *rule = &g_array_index(names->renames, KeyPattern, i);
        if (!g_regex_match(rule->regex, current, 0, NULL))
            continue;
        g_autofree char *renamed =
            g_regex_replace(rule->regex, current, -1, 0, json_string_value(rule->value), 0, NULL);
        g_free(current);
        current = without_wrappers(names, renamed);
    }
    return current;
}

GStrv canonical_chunks(const CanonicalNames *names, const char *canonical)
{
    const KeyPattern *rule = key_patterns_find(names->chunks, canonical, NULL);
    if (!rule)
        return NULL;
    size_t count = json_array_size(rule->value);
    GStrv chunks = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        chunks[i] = g_regex_replace(rule->regex, canonical, -1, 0,
                                    json_string_value(json_array_get(rule->value, i)), 0, NULL);
    return chunks;
}

/* How much of the name's start the pattern matches, or 0. A dot matches kohya's underscore, and N
 * a number, which is then appended to `number`. */
static size_t matched_length(const char *pattern, const char *start, GString *number)
{
    const char *name = start;
    for (; *pattern; pattern++) {
        size_t digits = *pattern == 'N' && number ? strspn(name, G_CSET_DIGITS) : 0;
        if (digits > 0)
            g_string_append_len(number, name, (gssize)digits);
        else if (*name != *pattern && !(*pattern == '.' && *name == '_'))
            return 0;
        name += MAX(digits, 1);
    }
    return (size_t)(name - start);
}

static void add_rename(GArray *found, const char *block, const char *layer, const json_t *rule)
{
    const json_t *rest = json_object_get(rule, "after_squares");
    const json_t *square = rest ? rest : json_object_get(rule, "square");
    DiffusersRename rename = {g_strconcat(block, layer, NULL),
                              square ? (int)json_integer_value(square) : -1, rest != NULL,
                              json_is_true(json_object_get(rule, "shift_first"))};
    g_array_append_val(found, rename);
}

/* Without a table of layers, a block's layers keep their names. */
static void find_in_block(GArray *found, json_t *layers, const char *block, const char *name)
{
    if (!layers)
        add_rename(found, block, name, NULL);
    const char *pattern;
    json_t *rule;
    json_object_foreach (layers, pattern, rule) {
        size_t length = matched_length(pattern, name, NULL);
        if (length > 0 && !name[length])
            add_rename(found, block,
                       json_is_string(rule) ? json_string_value(rule) : member_text(rule, "layer"),
                       rule);
    }
}

static void find_in_group(GArray *found, const json_t *group, const char *module)
{
    json_t *blocks = json_object_get(group, "blocks"), *layers = json_object_get(group, "layers");
    if (!blocks)
        find_in_block(found, layers, "", module);
    g_autoptr(GString) number = g_string_new(NULL);
    const char *pattern;
    json_t *renamed;
    json_object_foreach (blocks, pattern, renamed) {
        size_t length = matched_length(pattern, module, g_string_truncate(number, 0));
        if (length == 0)
            continue;
        g_autoptr(GString) block = g_string_new(json_string_value(renamed));
        g_string_replace(block, "N", number->str, 1);
        find_in_block(found, layers, block->str, module + length);
    }
}

static void clear_rename(void *rename)
{
    g_free(((DiffusersRename *)rename)->layer);
}

GArray *renames_find(json_t *table, const char *module)
{
    GArray *found = g_array_new(FALSE, FALSE, sizeof(DiffusersRename));
    g_array_set_clear_func(found, clear_rename);
    const char *title;
    json_t *group;
    json_object_foreach (table, title, group)
        find_in_group(found, group, module);
    return found;
}
