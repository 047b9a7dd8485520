#include "base/json.h"

#include <string.h>

bool list_has_text(const json_t *list, const char *text)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (g_strcmp0(json_string_value(json_array_get(list, i)), text) == 0)
            return true;
    return false;
}

bool list_has_pattern_for(const json_t *patterns, const char *name)
{
    for (size_t i = 0; i < json_array_size(patterns); i++)
        if (g_pattern_match_simple(json_string_value(json_array_get(patterns, i)), name))
            return true;
    return false;
}

size_t list_prefix_length(const json_t *prefixes, const char *name)
{
    for (size_t i = 0; i < json_array_size(prefixes); i++) {
        const json_t *prefix = json_array_get(prefixes, i);
        if (strncmp(name, json_string_value(prefix), json_string_length(prefix)) == 0)
            return json_string_length(prefix);
    }
    return 0;
}
