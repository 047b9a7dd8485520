#include "model/lora/renames.h"

#include "base/json.h"

#include <string.h>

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
