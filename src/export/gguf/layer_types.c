#include "export/gguf/layer_types.h"

#include "base/json.h"

#include <string.h>

json_t *layer_types_known(const json_t *rule)
{
    json_t *known = json_pack("[s]", FULL_ATTENTION);
    g_autoptr(json_t) others = list_of_values(json_object_get(rule, "other"));
    json_array_extend(known, others);
    return known;
}

/* The key that gives the kinds: the first of the rule's "keys" that the config has. */
static const char *listing_key(const JsonSettings *config, const json_t *rule)
{
    size_t i;
    json_t *key;
    json_array_foreach (json_object_get(rule, "keys"), i, key)
        if (settings_get(config, json_string_value(key)))
            return json_string_value(key);
    return "layer_types";
}

/* The kinds are a list of names, or a string with a letter for each layer. */
size_t layer_types_count(JsonSettings *config, const json_t *rule)
{
    const char *key = listing_key(config, rule);
    const json_t *listed = settings_get(config, key);
    if (json_is_string(listed) && json_object_get(rule, "aliases"))
        return json_string_length(listed);
    return json_array_size(settings_get_typed(config, key, JSON_ARRAY));
}

/* The description's own string for a kind or one of its aliases; NULL if it has no such kind. */
static const char *known_kind(const json_t *rule, const char *name)
{
    const char *alias = name ? member_text(json_object_get(rule, "aliases"), name) : NULL;
    const char *wanted = alias ? alias : name;
    if (g_strcmp0(wanted, FULL_ATTENTION) == 0)
        return FULL_ATTENTION;
    g_autoptr(json_t) others = list_of_values(json_object_get(rule, "other"));
    size_t i;
    json_t *other;
    json_array_foreach (others, i, other)
        if (g_strcmp0(json_string_value(other), wanted) == 0)
            return json_string_value(other);
    return NULL;
}

static const char *listed_kind(JsonSettings *config, const json_t *rule, uint32_t block,
                               uint32_t count)
{
    if (layer_types_count(config, rule) != count)
        return NULL;
    const json_t *listed = settings_get(config, listing_key(config, rule));
    if (json_is_string(listed))
        return known_kind(rule, (char[]){json_string_value(listed)[block], '\0'});
    return known_kind(rule, json_string_value(json_array_get(listed, block)));
}

/* Without a list of kinds, the config may number the blocks with full attention, or those come at a
 * period. The rest are of the first other kind. */
static const char *implied_kind(JsonSettings *config, const json_t *rule, uint32_t block)
{
    g_autoptr(json_t) others = list_of_values(json_object_get(rule, "other"));
    const char *other = json_string_value(json_array_get(others, 0));
    const char *key = member_text(rule, "full_indices"), *period = member_text(rule, "period");
    const json_t *indices = key ? settings_get_typed(config, key, JSON_ARRAY) : NULL;
    for (size_t i = 0; i < json_array_size(indices); i++) {
        const json_t *index = json_array_get(indices, i);
        if (!json_is_integer(index))
            settings_refuse(config, key, "it must list the numbers of layers; correct it");
        if (json_integer_value(index) ==
            block + json_integer_value(json_object_get(rule, "first_index")))
            return FULL_ATTENTION;
    }
    if (indices)
        return other;
    if (!period)
        return NULL;
    return (block + 1) % settings_count(config, period) == 0 ? FULL_ATTENTION : other;
}

static void refuse_kinds(JsonSettings *config, const json_t *rule, uint32_t count)
{
    const char *key = listing_key(config, rule);
    g_autoptr(json_t) choices = layer_types_known(rule);
    if (json_is_string(settings_get(config, key))) {
        json_array_clear(choices);
        const char *alias;
        json_t *kind;
        json_object_foreach (json_object_get(rule, "aliases"), alias, kind)
            if (strlen(alias) == 1)
                json_array_append_new(choices, json_string(alias));
    }
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(choices); i++) {
        if (i > 0)
            g_string_append(text, i + 1 < json_array_size(choices) ? ", " : " or ");
        g_string_append(text, json_string_value(json_array_get(choices, i)));
    }
    settings_refuse(config, key, "it must have %s for each of the %u layers; correct it",
                    text->len ? text->str : "a list with a kind", count);
}

const char *layer_type_of(JsonSettings *config, const json_t *rule, uint32_t block, uint32_t count)
{
    const char *kind = settings_get(config, listing_key(config, rule))
                           ? listed_kind(config, rule, block, count)
                           : implied_kind(config, rule, block);
    if (!kind)
        refuse_kinds(config, rule, count);
    bool ends_full = block + 1 == count && json_is_true(json_object_get(rule, "ends_full"));
    return kind && !ends_full ? kind : FULL_ATTENTION;
}
