#include "model/architecture.h"

#include "base/embedded.h"

#include <string.h>

#define SUFFIX ".json"

void description_lay_over(json_t *merged, json_t *own)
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
        if (!json_is_object(value)) {
            json_object_set(merged, part, value);
            continue;
        }
        if (!json_is_object(inherited)) {
            inherited = json_object();
            json_object_set_new(merged, part, inherited);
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
}

// NOLINTNEXTLINE(misc-no-recursion): no built-in description inherits from itself
json_t *description_load(const char *file, bool inherits)
{
    g_autoptr(json_t) own = embedded_json(file);
    if (!inherits || !member_text(own, "extends"))
        return g_steal_pointer(&own);
    json_t *merged = description_load(member_text(own, "extends"), true);
    if (member_text(own, "with")) {
        g_autoptr(json_t) with = embedded_json(member_text(own, "with"));
        description_lay_over(merged, with);
    }
    description_lay_over(merged, own);
    return merged;
}

char *description_file(const char *model_type)
{
    return g_strconcat(DESCRIPTION_FOLDER, model_type, SUFFIX, NULL);
}

bool description_is_built_in(const char *file)
{
    for (const EmbeddedFile *each = embedded_files; each->name; each++)
        if (g_str_equal(each->name, file))
            return true;
    return false;
}

GStrv description_bases(void)
{
    static const char *const members[] = {"extends", "with"};
    g_autoptr(GStrvBuilder) bases = g_strv_builder_new();
    for (const EmbeddedFile *file = embedded_files; file->name; file++) {
        if (!g_str_has_prefix(file->name, DESCRIPTION_FOLDER))
            continue;
        g_strv_builder_add(bases, file->name);
        g_autoptr(json_t) own = embedded_json(file->name);
        for (size_t i = 0; i < G_N_ELEMENTS(members); i++)
            if (member_text(own, members[i]))
                g_strv_builder_add(bases, member_text(own, members[i]));
    }
    return g_strv_builder_end(bases);
}

static bool states_name(const json_t *description, const char *name)
{
    return g_strcmp0(member_text(description, "architecture"), name) == 0 ||
           json_object_get(json_object_get(description, "variants"), name);
}

bool description_names(const json_t *description, const char *name)
{
    if (!name || json_is_false(json_object_get(description, "runtime")))
        return false;
    return states_name(description, name);
}

GStrv architecture_model_types(void)
{
    g_autoptr(GStrvBuilder) types = g_strv_builder_new();
    for (const EmbeddedFile *file = embedded_files; file->name; file++) {
        if (!g_str_has_prefix(file->name, DESCRIPTION_FOLDER))
            continue;
        const char *name = file->name + strlen(DESCRIPTION_FOLDER);
        g_autofree char *stem = g_strndup(name, strlen(name) - strlen(SUFFIX));
        g_strv_builder_add(types, stem);
    }
    return g_strv_builder_end(types);
}

static json_t *find_built_in(const char *name, bool (*has_name)(const json_t *, const char *))
{
    const char *as_variant = NULL;
    for (const EmbeddedFile *file = embedded_files; name && file->name; file++) {
        /* Most files can be passed over unparsed. */
        if (!g_str_has_prefix(file->name, DESCRIPTION_FOLDER) || !strstr(file->text, name))
            continue;
        g_autoptr(json_t) own = embedded_json(file->name);
        if (!has_name(own, name))
            continue;
        if (g_strcmp0(member_text(own, "architecture"), name) == 0)
            return description_load(file->name, true);
        as_variant = file->name;
    }
    return as_variant ? description_load(as_variant, true) : NULL;
}

json_t *architecture_built_in(const char *name)
{
    return find_built_in(name, description_names);
}

bool architecture_converts(const char *name)
{
    g_autoptr(json_t) description = find_built_in(name, states_name);
    return description != NULL;
}

json_t *architecture_describe(const Model *model, const char *name)
{
    json_t *built_in = architecture_built_in(name);
    return !built_in && description_names(model->description, name)
               ? json_deep_copy(model->description)
               : built_in;
}

json_t *architecture_describe_folder(const Model *model)
{
    if (model->description)
        return json_deep_copy(model->description);
    g_autofree char *file = model->architecture ? description_file(model->architecture) : NULL;
    return file && description_is_built_in(file) ? description_load(file, true) : NULL;
}

const char *gguf_split_block_name(const char *name, uint64_t *block)
{
    char *rest = NULL;
    if (g_str_has_prefix(name, GGUF_BLOCK) && g_ascii_isdigit(name[strlen(GGUF_BLOCK)]))
        *block = g_ascii_strtoull(name + strlen(GGUF_BLOCK), &rest, 10);
    return rest && *rest == '.' ? rest : NULL;
}
