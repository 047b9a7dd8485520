#include "export/gguf/architecture.h"

#include "export/gguf/block_configs.h"
#include "export/gguf/nearest_family.h"

/* Sets the keys whose value is the number of rows of a tensor, where transformers works that out by
 * more than a formula can say. */
static void measure_sizes(const Model *model, const json_t *description, json_t *values)
{
    const char *key;
    json_t *ending;
    json_object_foreach (json_object_get(description, "measured"), key, ending)
        for (const Tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
             tensor++)
            if (json_is_string(ending) && g_str_has_suffix(tensor->name, json_string_value(ending)))
                json_object_set_new(values, key, json_integer((json_int_t)tensor->view->rows));
}

/* The config as transformers sees it: the description's defaults, then config.json, then the nested
 * config of a multimodal model's text part. */
static JsonSettings *read_config(const Model *model, const json_t *description)
{
    json_t *values = json_copy(json_object_get(description, "defaults"));
    json_object_update(values, model->config);
    JsonSettings *config = settings_new(model, "config.json", values);
    config->derived = json_object_get(description, "derived");

    const char *nested_key = member_text(description, "nested_config");
    g_autoptr(json_t) nested =
        nested_key ? json_incref(settings_get_typed(config, nested_key, JSON_OBJECT)) : NULL;
    if (nested) {
        json_object_update(values, nested);
        /* Whichever level says so, a tied checkpoint may lack its output layer. */
        if (json_is_true(json_object_get(model->config, "tie_word_embeddings")))
            json_object_set_new(values, "tie_word_embeddings", json_true());
    }

    measure_sizes(model, description, values);
    const char *older;
    json_t *key;
    json_object_foreach (json_object_get(description, "renamed_keys"), older, key)
        if (settings_get(config, older))
            json_object_set(values, json_string_value(key), settings_get(config, older));

    size_t i;
    json_array_foreach (json_object_get(description, "unread_keys"), i, key)
        json_object_del(values, json_string_value(key));
    json_array_foreach (json_object_get(description, "zero_is_none"), i, key) {
        const json_t *value = json_object_get(values, json_string_value(key));
        if (json_is_integer(value) && json_integer_value(value) == 0)
            json_object_del(values, json_string_value(key));
    }
    return config;
}

/* Flags for what only the weights tell: each says whether some tensor's name fits a pattern. */
static void set_stored_flags(const Architecture *architecture, const Model *model)
{
    const char *flag;
    json_t *pattern;
    json_object_foreach (architecture_part(architecture, "stored_flags"), flag, pattern) {
        bool stored = false;
        for (size_t i = 0; !stored && i < model->tensor_count; i++)
            stored = g_pattern_match_simple(json_string_value(pattern), model->tensors[i].name);
        json_object_set_new(architecture->config->values, flag, json_boolean(stored));
    }
}

/* llama.cpp has other names for some models of a family, such as those with experts. */
static void choose_variant(Architecture *architecture)
{
    const char *name;
    json_t *condition;
    json_object_foreach (architecture_part(architecture, "variants"), name, condition) {
        if (settings_hold(architecture->config, json_string_value(condition))) {
            architecture->name = name;
            return;
        }
    }
}

Architecture *architecture_open(Export *export, GError **error)
{
    const Model *model = export->model;
    g_autofree char *path = model_file_path(model, "config.json");
    if (!model->architecture) {
        status_fail(error, "%s: model_type must be a string; correct it", path);
        return NULL;
    }
    json_t *description = architecture_describe_folder(model);
    if (!description) {
        g_autofree char *message = error ? nearest_family_message(model, false) : NULL;
        status_fail(error, "%s", message ? message : "");
        return NULL;
    }

    g_autoptr(Architecture) architecture = g_new0(Architecture, 1);
    architecture->name = member_text(description, "architecture");
    architecture->description = description;
    architecture->is_users = model->description != NULL;
    architecture->config = read_config(model, description);
    set_stored_flags(architecture, model);
    if (!block_configs_build(architecture, export, error))
        return NULL;
    choose_variant(architecture);
    return g_steal_pointer(&architecture);
}

/* A multimodal model_type may wrap any text model, and a description limits those that it serves.
 */
static bool serves_text_model(const json_t *description, const json_t *config)
{
    const char *type = member_text(json_object_get(config, "text_config"), "model_type");
    const json_t *limits =
        json_object_get(json_object_get(description, "limits"), "text_config.model_type");
    const json_t *served = json_object_get(json_array_get(limits, 0), "unless_one_of");
    return !type || !served || list_has_text(served, type);
}

bool export_gguf_knows(const Model *model)
{
    g_autoptr(json_t) description = architecture_describe_folder(model);
    return description && serves_text_model(description, model->config);
}

const char *architecture_bare_name(const Architecture *architecture, const char *name)
{
    return name + list_prefix_length(architecture_part(architecture, "prefixes"), name);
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
