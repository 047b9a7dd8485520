#include "model/architecture.h"

#include "base/embedded.h"

#include <string.h>

#define FOLDER "architectures/"
#define SUFFIX ".json"

/* Lays one description over another, and takes `own`. Objects merge member by member, and null
 * removes what is inherited. Block settings come after the inherited ones. */
static void lay_over(json_t *merged, json_t *own)
{
    const char *part;
    json_t *value;
    json_object_foreach (own, part, value) {
        json_t *inherited = json_object_get(merged, part);
        if (json_is_null(value)) {
            json_object_del(merged, part);
            continue;
        }
        if (g_str_equal(part, "block_settings") && json_array_extend(inherited, value) == 0)
            continue;
        if (!json_is_object(inherited)) {
            json_object_set(merged, part, value);
            continue;
        }
        const char *key;
        json_t *member;
        json_object_foreach (value, key, member) {
            if (json_is_null(member))
                json_object_del(inherited, key);
            else
                json_object_set(inherited, key, member);
        }
    }
    json_decref(own);
}

json_t *architecture_load_description(const char *file)
{
    json_t *own = embedded_json(file);
    if (!member_text(own, "extends"))
        return own;
    json_t *merged = architecture_load_description(member_text(own, "extends"));
    if (member_text(own, "with"))
        lay_over(merged, embedded_json(member_text(own, "with")));
    lay_over(merged, own);
    return merged;
}

static void list_name(GString *known, const char *name)
{
    if (known)
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", name);
}

json_t *architecture_describe(const char *name, GString *known)
{
    const char *as_variant = NULL;
    for (const EmbeddedFile *file = embedded_files; file->name; file++) {
        if (!g_str_has_prefix(file->name, FOLDER))
            continue;
        g_autoptr(json_t) own = embedded_json(file->name);
        const char *own_name = member_text(own, "architecture");
        if (!own_name || json_is_false(json_object_get(own, "runtime")))
            continue;
        if (g_strcmp0(own_name, name) == 0)
            return architecture_load_description(file->name);
        if (name && json_object_get(json_object_get(own, "variants"), name))
            as_variant = file->name;
        list_name(known, own_name);
    }
    return as_variant ? architecture_load_description(as_variant) : NULL;
}

json_t *architecture_describe_model_type(const char *model_type, GString *known)
{
    for (const EmbeddedFile *file = embedded_files; file->name; file++) {
        if (!g_str_has_prefix(file->name, FOLDER))
            continue;
        g_autofree char *stem =
            g_strndup(file->name + strlen(FOLDER), strlen(file->name) - strlen(FOLDER SUFFIX));
        if (g_strcmp0(stem, model_type) == 0)
            return architecture_load_description(file->name);
        list_name(known, stem);
    }
    return NULL;
}

const char *gguf_split_block_name(const char *name, uint64_t *block)
{
    char *rest = NULL;
    if (g_str_has_prefix(name, GGUF_BLOCK) && g_ascii_isdigit(name[strlen(GGUF_BLOCK)]))
        *block = g_ascii_strtoull(name + strlen(GGUF_BLOCK), &rest, 10);
    return rest && *rest == '.' ? rest : NULL;
}
