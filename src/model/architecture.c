#include "model/architecture.h"

#include "base/embedded.h"
#include "export/export.h"

#include <string.h>

#define FOLDER "architectures/"
#define SUFFIX ".json"

/* Objects merge member by member, and a member that is null takes away the inherited one. It takes
 * `own`. */
static void lay_over(json_t *merged, json_t *own)
{
    const char *part;
    json_t *value;
    json_object_foreach (own, part, value) {
        json_t *inherited = json_object_get(merged, part);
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

/* A description over the one that it extends. */
static json_t *description_load(const char *file)
{
    json_t *own = embedded_json(file);
    if (!member_text(own, "extends"))
        return own;
    json_t *merged = description_load(member_text(own, "extends"));
    if (member_text(own, "with"))
        lay_over(merged, embedded_json(member_text(own, "with")));
    lay_over(merged, own);
    return merged;
}

static json_t *description_find(const Model *model, GError **error)
{
    g_autofree char *path = settings_path(model, "config.json");
    if (!model->architecture) {
        status_fail(error, "%s: model_type must be a string; correct it", path);
        return NULL;
    }
    g_autoptr(GString) known = g_string_new(NULL);
    for (const EmbeddedFile *file = embedded_files; file->name; file++) {
        if (!g_str_has_prefix(file->name, FOLDER))
            continue;
        g_autofree char *type =
            g_strndup(file->name + strlen(FOLDER), strlen(file->name) - strlen(FOLDER SUFFIX));
        if (strcmp(type, model->architecture) == 0)
            return description_load(file->name);
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", type);
    }
    status_fail(error,
                "%s: model_type '%s' does not convert to GGUF from a folder (these do: %s); "
                "choose another format, as with --type int4 or nf4, or make a BF16 GGUF with "
                "llama.cpp's convert_hf_to_gguf.py --outtype bf16 and give quantplan that file",
                path, model->architecture, known->str);
    return NULL;
}

json_t *architecture_describe(const char *name, GString *known)
{
    for (const EmbeddedFile *file = embedded_files; file->name; file++) {
        g_autoptr(json_t) own =
            g_str_has_prefix(file->name, FOLDER) ? embedded_json(file->name) : NULL;
        const char *own_name = member_text(own, "architecture");
        if (!own_name)
            continue;
        if (g_strcmp0(own_name, name) == 0)
            return description_load(file->name);
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", own_name);
    }
    return NULL;
}

bool export_gguf_knows(const Model *model)
{
    json_auto_t *description = description_find(model, NULL);
    return description != NULL;
}

Architecture *architecture_open(const Model *model, GError **error)
{
    json_t *description = description_find(model, error);
    if (!description)
        return NULL;
    Architecture *architecture = g_new0(Architecture, 1);
    architecture->description = description;
    architecture->name = member_text(description, "architecture");

    json_t *values = json_copy(architecture_part(architecture, "defaults"));
    json_object_update(values, model->config);
    JsonSettings *config = architecture->config = settings_new(model, "config.json", values);
    config->derived = architecture_part(architecture, "derived");

    const char *nest = member_text(description, "nested_config");
    g_autoptr(json_t) nested =
        nest ? json_incref(settings_get_typed(config, nest, JSON_OBJECT)) : NULL;
    if (nested)
        json_object_update(values, nested);
    /* Whichever part says so, a tied checkpoint may lack its output layer. */
    if (nested && json_is_true(json_object_get(model->config, "tie_word_embeddings")))
        json_object_set_new(values, "tie_word_embeddings", json_true());

    size_t i;
    json_t *key;
    json_array_foreach (architecture_part(architecture, "unread_keys"), i, key)
        json_object_del(values, json_string_value(key));
    json_array_foreach (architecture_part(architecture, "zero_is_none"), i, key) {
        const json_t *value = json_object_get(values, json_string_value(key));
        if (json_is_integer(value) && json_integer_value(value) == 0)
            json_object_del(values, json_string_value(key));
    }
    return architecture;
}

void architecture_free(Architecture *architecture)
{
    if (!architecture)
        return;
    settings_free(architecture->config);
    json_decref(architecture->description);
    json_decref(architecture->whole);
    json_decref(architecture->blocks);
    g_free(architecture);
}

void architecture_set_count(const Architecture *architecture, GgufMetadata *metadata,
                            const char *key, uint32_t value)
{
    g_autofree char *full = g_strjoin(".", architecture->name, key, NULL);
    gguf_set_u32(metadata, full, value);
}

void architecture_set_list(const Architecture *architecture, GgufMetadata *metadata,
                           const char *key, GgufValueType type, const void *values, size_t count)
{
    g_autofree char *full = g_strjoin(".", architecture->name, key, NULL);
    gguf_set_numbers(metadata, full, type, values, count);
}

void architecture_set_real(const Architecture *architecture, GgufMetadata *metadata,
                           const char *key, double value)
{
    g_autofree char *full = g_strjoin(".", architecture->name, key, NULL);
    gguf_set_f32(metadata, full, (float)value);
}

void architecture_set_text(const Architecture *architecture, GgufMetadata *metadata,
                           const char *key, const char *value)
{
    g_autofree char *full = g_strjoin(".", architecture->name, key, NULL);
    gguf_set_string(metadata, full, value);
}
