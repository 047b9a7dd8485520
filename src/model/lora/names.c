#include "model/lora/names.h"

#include "base/embedded.h"
#include "base/json.h"

#include <string.h>

typedef struct {
    GRegex *pattern;
    const json_t *replacement; /* a string, or for chunks a list of them */
} NameRule;

struct CanonicalNames {
    json_t *groups;
    const json_t *wrappers;
    char *own_wrapper; /* the model's type and a dot, which most classes use; or NULL */
    GArray *renames, *chunks;
};

static void clear_rule(void *rule)
{
    g_regex_unref(((NameRule *)rule)->pattern);
}

static GArray *rules_new(void)
{
    GArray *rules = g_array_new(FALSE, FALSE, sizeof(NameRule));
    g_array_set_clear_func(rules, clear_rule);
    return rules;
}

static void rules_add(GArray *rules, json_t *table)
{
    const char *pattern;
    json_t *replacement;
    json_object_foreach (table, pattern, replacement) {
        NameRule rule = {g_regex_new(pattern, G_REGEX_OPTIMIZE, 0, NULL), replacement};
        g_array_append_val(rules, rule);
    }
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
                         rules_new(), rules_new()};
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
        const NameRule *rule = &g_array_index(names->renames, NameRule, i);
        if (!g_regex_match(rule->pattern, current, 0, NULL))
            continue;
        g_autofree char *renamed = g_regex_replace(rule->pattern, current, -1, 0,
                                                   json_string_value(rule->replacement), 0, NULL);
        g_free(current);
        current = without_wrappers(names, renamed);
    }
    return current;
}

GStrv canonical_chunks(const CanonicalNames *names, const char *canonical)
{
    for (guint i = 0; i < names->chunks->len; i++) {
        const NameRule *rule = &g_array_index(names->chunks, NameRule, i);
        if (!g_regex_match(rule->pattern, canonical, 0, NULL))
            continue;
        size_t count = json_array_size(rule->replacement);
        GStrv chunks = g_new0(char *, count + 1);
        for (size_t k = 0; k < count; k++)
            chunks[k] =
                g_regex_replace(rule->pattern, canonical, -1, 0,
                                json_string_value(json_array_get(rule->replacement, k)), 0, NULL);
        return chunks;
    }
    return NULL;
}
