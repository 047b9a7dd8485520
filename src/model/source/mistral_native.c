#include "model/source/mistral_native.h"

#include "base/embedded.h"
#include "base/json.h"
#include "base/json_scan.h"
#include "model/companion.h"
#include "model/source/source.h"
#include "model/views/transforms.h"

#include <stdlib.h>
#include <string.h>

#define PARAMS "params.json"
#define KNOWLEDGE "mistral_native.json"
#define PROCESSOR "preprocessor_config.json"
#define PIECES "tokenizer.model"

typedef struct {
    const char *path; /* of params.json */
    const json_t *knowledge, *params;
    json_t *config; /* the text model's, with the members "outer" and "processor" */
} NativeTranslation;

/* The value at a dotted path, or NULL. */
static json_t *value_at(const json_t *object, const char *path)
{
    g_auto(GStrv) keys = g_strsplit(path, ".", -1);
    for (char **key = keys; *key; key++)
        object = json_object_get(object, *key);
    return (json_t *)object;
}

static void set_at(json_t *object, const char *path, const json_t *value)
{
    g_auto(GStrv) keys = g_strsplit(path, ".", -1);
    char **key = keys;
    for (; key[1]; key++) {
        if (!json_is_object(json_object_get(object, *key)))
            json_object_set_new(object, *key, json_object());
        object = json_object_get(object, *key);
    }
    json_object_set_new(object, *key, json_deep_copy(value));
}

static bool refuse_key(const NativeTranslation *translation, const char *key, const json_t *value,
                       const char *reason, GError **error)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    status_fail(error, "%s: %s is %.60s, but %s", translation->path, key, text, reason);
    free(text);
    return false;
}

static bool translate_key(const NativeTranslation *translation, const char *key,
                          const json_t *value, GError **error)
{
    const json_t *knowledge = translation->knowledge;
    const char *of_count = member_text(json_object_get(knowledge, "counts"), key);
    const char *places = of_count ? of_count : member_text(json_object_get(knowledge, "keys"), key);
    if (list_has_text(json_object_get(knowledge, "ignored"), key) ||
        json_equal(json_object_get(json_object_get(knowledge, "only"), key), value))
        return true;
    if (!places || json_is_array(value))
        return refuse_key(translation, key, value,
                          "quantplan cannot read a model with that setting from Mistral's own "
                          "format; use the weights for transformers, with their config.json",
                          error);
    if (of_count && (json_integer_value(value) < 1 || json_integer_value(value) > INT32_MAX))
        return refuse_key(translation, key, value,
                          "it must be a whole number from 1 to 2147483647; correct it", error);

    g_auto(GStrv) each = g_strsplit(places, " ", -1);
    for (char **place = each; *place; place++) {
        const json_t *earlier = value_at(translation->config, *place);
        if (earlier && !json_equal(earlier, value))
            return refuse_key(translation, key, value,
                              "another key gives that setting another value, and transformers and "
                              "llama.cpp have only one; check both",
                              error);
        set_at(translation->config, *place, value);
    }
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth
static bool translate_members(const NativeTranslation *translation, const json_t *object,
                              const char *prefix, GError **error)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        g_autofree char *key = g_strconcat(prefix, *prefix ? "." : "", name, NULL);
        if (json_is_null(value))
            continue;
        if (json_is_object(value) ? !translate_members(translation, value, key, error)
                                  : !translate_key(translation, key, value, error))
            return false;
    }
    return true;
}

static bool rule_applies(const NativeTranslation *translation, const json_t *rule)
{
    const char *when = member_text(rule, "when");
    const json_t *value = when ? value_at(translation->params, when) : json_true();
    return value && !json_is_null(value) && !json_is_false(value);
}

static bool translate_params(const NativeTranslation *translation, GError **error)
{
    size_t i;
    json_t *entry, *value;
    json_array_foreach (json_object_get(translation->knowledge, "required"), i, entry)
        if (!json_is_number(json_object_get(translation->params, json_string_value(entry))))
            return status_fail(error,
                               "%s: has no number for %s, as Mistral's models do; add it, or use "
                               "the weights for transformers, with their config.json",
                               translation->path, json_string_value(entry));
    if (!translate_members(translation, translation->params, "", error))
        return false;
    const char *place;
    json_array_foreach (json_object_get(translation->knowledge, "rules"), i, entry) {
        if (!rule_applies(translation, entry))
            continue;
        json_object_foreach (json_object_get(entry, "set"), place, value)
            set_at(translation->config, place, value);
        json_object_foreach (json_object_get(entry, "defaults"), place, value)
            if (!value_at(translation->config, place))
                set_at(translation->config, place, value);
    }
    return true;
}

static void rename_all(GPtrArray *names, const char *pattern, const char *replacement)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    for (guint i = 0; i < names->len; i++) {
        char *renamed = g_regex_replace(regex, names->pdata[i], -1, 0, replacement, 0, NULL);
        if (!renamed)
            continue;
        g_free(names->pdata[i]);
        names->pdata[i] = renamed;
    }
}

/* A new table of the same parts under transformers' names. */
static PartTable *renamed_table(const NativeTranslation *translation, const PartTable *table)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < table->parts->len; i++)
        g_ptr_array_add(names, g_strdup(((const StoredPart *)table->parts->pdata[i])->tensor.name));
    size_t index;
    const char *pattern;
    json_t *rule, *replacement;
    json_array_foreach (json_object_get(translation->knowledge, "rules"), index, rule)
        json_object_foreach (json_object_get(rule, "renames"), pattern, replacement)
            if (rule_applies(translation, rule))
                rename_all(names, pattern, json_string_value(replacement));

    PartTable *renamed = part_table_new(table->path);
    renamed->notes = table->notes;
    for (guint i = 0; i < names->len; i++) {
        StoredPart part = *(const StoredPart *)table->parts->pdata[i];
        part.tensor.name = names->pdata[i];
        part_table_add(renamed, part.input, &part.tensor);
    }
    return renamed;
}

/* Mistral keeps each of RoPE's pairs in adjacent rows, as llama.cpp does, and transformers keeps
 * them half a head apart. */
static bool split_pairs(Model *model, const NativeTranslation *translation, GError **error)
{
    const char *pattern;
    json_t *place;
    json_object_foreach (json_object_get(translation->knowledge, "paired"), pattern, place) {
        g_autoptr(GPatternSpec) names = g_pattern_spec_new(pattern);
        uint64_t heads =
            (uint64_t)json_integer_value(value_at(translation->config, json_string_value(place)));
        for (size_t i = 0; i < model->tensor_count; i++) {
            Tensor *tensor = &model->tensors[i];
            const View *view = tensor->view;
            if (!g_pattern_spec_match_string(names, tensor->name))
                continue;
            if (heads == 0 || view->shape.rank != 2 || view->rows == 0 ||
                view->rows % (2 * heads) != 0)
                return status_fail(error,
                                   "%s: gives %s %zu heads, which do not divide its shape %s into "
                                   "pairs of rows; use the file that came with these weights",
                                   translation->path, tensor->name, (size_t)heads,
                                   shape_text(&view->shape).text);
            model_replace_view(model, tensor, view_new_deinterleaved(view, view->rows / heads));
        }
    }
    return true;
}

static bool has_file(const Model *model, const char *name)
{
    g_autoptr(GPtrArray) files = model_list_files(model, "", name);
    return g_ptr_array_find_with_equal_func(files, name, g_str_equal, NULL);
}

/* Supplies the files that transformers has under other names, or in place of keys. */
static bool add_companions(Model *model, const NativeTranslation *translation, GError **error)
{
    const json_t *processor = json_object_get(translation->config, "processor");
    if (processor && !has_file(model, PROCESSOR)) {
        char *text = json_file_text(processor);
        g_autoptr(GBytes) contents = g_bytes_new_take(text, strlen(text));
        model_replace_file(model, PROCESSOR, translation->path, contents);
    }
    g_autoptr(GPtrArray) files = model_list_files(model, "", "");
    for (guint i = files->len; i-- > 0 && !has_file(model, PIECES);) {
        if (!g_str_has_prefix(files->pdata[i], PIECES ".v"))
            continue;
        g_autofree char *path = model_file_path(model, files->pdata[i]);
        g_autoptr(GBytes) contents = NULL;
        if (!model_read_file(model, files->pdata[i], &contents, error))
            return false;
        model_replace_file(model, PIECES, path, contents);
    }
    return true;
}

/* The model's config.json, as a new value. */
static json_t *whole_config(const NativeTranslation *translation)
{
    json_t *text = json_deep_copy(translation->config);
    json_object_del(text, "outer");
    json_object_del(text, "processor");
    if (!value_at(translation->config, "outer.model_type"))
        return text;
    json_t *whole = json_deep_copy(json_object_get(translation->config, "outer"));
    json_object_del(text, "architectures");
    json_object_set_new(whole, "text_config", text);
    return whole;
}

bool mistral_native_find(const Model *model, const char *folder, const PartTable *table,
                         json_t **params, GError **error)
{
    *params = NULL;
    return !g_hash_table_contains(table->by_name, "layers.0.attention.wq.weight") ||
           companion_read_json(model->hub, folder, PARAMS, params, error);
}

bool mistral_native_open(Model *model, const char *folder, const json_t *params,
                         const PartTable *table, GError **error)
{
    g_autofree char *path = g_build_filename(folder, PARAMS, NULL);
    g_autoptr(json_t) knowledge = embedded_json(KNOWLEDGE);
    g_autoptr(json_t) config = json_object();
    NativeTranslation translation = {path, knowledge, params, config};
    if (!translate_params(&translation, error))
        return false;
    json_decref(model->config);
    model->config = whole_config(&translation);
    model->config_name = PARAMS;
    g_free(model->folder);
    model->folder = g_strdup(folder);
    g_free(model->architecture);
    model->architecture = g_strdup(member_text(model->config, "model_type"));

    g_autoptr(PartTable) renamed = renamed_table(&translation, table);
    return add_companions(model, &translation, error) &&
           quantized_layers_add_all(model, renamed, error) &&
           split_pairs(model, &translation, error);
}
