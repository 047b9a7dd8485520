/* Helpers for Jansson values. Each treats NULL, or a value of another kind, as empty. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* NULL where the member is not a string. */
static inline const char *member_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* For a setting that is one value or a list of them: a new reference to a list. */
static inline json_t *list_of_values(json_t *value)
{
    if (json_is_array(value))
        return json_incref(value);
    return value ? json_pack("[O]", value) : json_array();
}

/* The rest are about lists of strings. */
bool list_has_text(const json_t *list, const char *text);
/* A pattern has * for any text. */
bool list_has_pattern_for(const json_t *patterns, const char *name);
/* The length of the first of the prefixes that the name has, or 0. */
size_t list_prefix_length(const json_t *prefixes, const char *name);
