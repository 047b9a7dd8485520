#include "export/comfyui/checkpoint.h"

#include "base/embedded.h"
#include "base/json.h"
#include "base/json_scan.h"
#include "export/export.h"

#include <string.h>

bool checkpoint_is_matrix(const Tensor *tensor)
{
    const Shape *shape = &tensor->view->shape;
    return shape->rank == 2 && shape->dims[0] > 1 && shape->dims[1] > 1 &&
           g_str_has_suffix(tensor->name, ".weight");
}

static void pattern_free(void *pattern)
{
    g_pattern_spec_free(pattern);
}

static GPtrArray *patterns_new(const json_t *list)
{
    GPtrArray *patterns = g_ptr_array_new_with_free_func(pattern_free);
    for (size_t i = 0; i < json_array_size(list); i++)
        g_ptr_array_add(patterns, g_pattern_spec_new(json_string_value(json_array_get(list, i))));
    return patterns;
}

static bool patterns_match(const GPtrArray *patterns, const char *name)
{
    size_t length = strlen(name);
    for (guint i = 0; i < patterns->len; i++)
        if (g_pattern_spec_match(patterns->pdata[i], length, name, NULL))
            return true;
    return false;
}

/* Whether the main model has a matrix here. */
static bool is_layer(const ComfyCheckpoint *checkpoint, size_t index)
{
    return !checkpoint->members[index].companion &&
           checkpoint_is_matrix(&checkpoint->model->tensors[index]);
}

static const char *first_layer_among(const ComfyCheckpoint *checkpoint, const json_t *list)
{
    g_autoptr(GPtrArray) patterns = patterns_new(list);
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++)
        if (is_layer(checkpoint, i) && patterns_match(patterns, checkpoint->members[i].bare))
            return checkpoint->members[i].bare;
    return NULL;
}

/* Returns whether any tensor has a prefix that only a diffusion model has. */
static bool name_modules(ComfyCheckpoint *checkpoint, const json_t *data)
{
    bool any_prefixed = false;
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        const char *name = checkpoint->model->tensors[i].name, *dot = strrchr(name, '.');
        ComfyTensor *member = &checkpoint->members[i];
        member->module = g_string_chunk_insert_len(checkpoint->texts, name, dot ? dot - name : 0);
        size_t skipped = list_prefix_length(json_object_get(data, "diffusion_prefixes"), name);
        any_prefixed |= skipped > 0;
        if (skipped == 0)
            skipped = list_prefix_length(json_object_get(data, "other_prefixes"), name);
        member->bare = member->module + MIN(skipped, strlen(member->module));
    }
    return any_prefixed;
}

static const char *companion_of(const json_t *data, const char *name, bool any_prefixed)
{
    const char *companion;
    json_t *prefixes;
    json_object_foreach (json_object_get(data, "companion_prefixes"), companion, prefixes)
        if (list_prefix_length(prefixes, name) > 0)
            return g_intern_string(companion);
    bool outside = list_prefix_length(json_object_get(data, "diffusion_prefixes"), name) == 0;
    return any_prefixed && outside ? "other model" : NULL;
}

/* With no diffusion model beside them, they are what is to be converted. */
static void find_companions(ComfyCheckpoint *checkpoint, const json_t *data, bool any_prefixed)
{
    const Model *model = checkpoint->model;
    bool accompanied = any_prefixed;
    for (size_t i = 0; i < model->tensor_count; i++) {
        checkpoint->members[i].companion = companion_of(data, model->tensors[i].name, any_prefixed);
        accompanied |= is_layer(checkpoint, i);
    }
    for (size_t i = 0; !accompanied && i < model->tensor_count; i++)
        checkpoint->members[i].companion = NULL;
}

/* A pattern is tried on as many of the last parts as it has itself. */
static const char *last_parts(const char *name, size_t count)
{
    const char *start = name + strlen(name);
    while (start > name && (start[-1] != '.' || --count > 0))
        start--;
    return start;
}

static void find_kind(ComfyCheckpoint *checkpoint, const char *kind, const char *text)
{
    g_autoptr(GPatternSpec) pattern = g_pattern_spec_new(text);
    size_t parts = 1;
    for (const char *dot = text; (dot = strchr(dot, '.')); dot++)
        parts++;
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        ComfyTensor *member = &checkpoint->members[i];
        if (!member->kind && checkpoint->model->tensors[i].view->shape.rank == 2 &&
            g_pattern_spec_match_string(pattern, last_parts(member->bare, parts)))
            member->kind = g_intern_string(kind);
    }
}

static void find_roles(ComfyCheckpoint *checkpoint, const json_t *data)
{
    const char *kind;
    json_t *list;
    json_object_foreach (json_object_get(data, "not_linear"), kind, list)
        for (size_t i = 0; i < json_array_size(list); i++)
            find_kind(checkpoint, kind, json_string_value(json_array_get(list, i)));

    g_autoptr(GPtrArray) read = patterns_new(json_object_get(data, "shape_is_read"));
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++)
        checkpoint->members[i].shape_is_read =
            is_layer(checkpoint, i) && patterns_match(read, checkpoint->members[i].bare);
}

/* Whether the main model has such a module, with so many rows unless that is 0. */
static bool has_module(const ComfyCheckpoint *checkpoint, const json_t *text, uint64_t rows)
{
    g_autoptr(GPatternSpec) pattern = g_pattern_spec_new(json_string_value(text));
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        const ComfyTensor *member = &checkpoint->members[i];
        if (!member->companion && (rows == 0 || checkpoint->model->tensors[i].view->rows == rows) &&
            g_pattern_spec_match_string(pattern, member->bare))
            return true;
    }
    return false;
}

static bool rule_fits(const ComfyCheckpoint *checkpoint, const json_t *rule)
{
    uint64_t rows = (uint64_t)json_integer_value(json_object_get(rule, "rows"));
    size_t i, k;
    json_t *patterns, *pattern;
    json_array_foreach (json_object_get(rule, "unless"), k, pattern)
        if (has_module(checkpoint, pattern, 0))
            return false;
    json_array_foreach (json_object_get(rule, "has"), i, patterns) {
        bool has_all = true;
        json_array_foreach (patterns, k, pattern)
            has_all = has_all && has_module(checkpoint, pattern, k == 0 ? rows : 0);
        if (has_all)
            return true;
    }
    return false;
}

static void find_float_layers(ComfyCheckpoint *checkpoint, const json_t *rules, bool is_denoiser)
{
    size_t index;
    json_t *rule;
    json_array_foreach (rules, index, rule) {
        if ((is_denoiser && !json_is_true(json_object_get(rule, "denoiser"))) ||
            !rule_fits(checkpoint, rule))
            continue;
        const char *kind = g_intern_string(member_text(rule, "kind"));
        g_autoptr(GPtrArray) only = patterns_new(json_object_get(rule, "only"));
        for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
            ComfyTensor *member = &checkpoint->members[i];
            if (!member->kind && (only->len == 0 || patterns_match(only, member->bare)))
                member->kind = kind;
        }
        if (only->len == 0) {
            checkpoint->loaded_as_floats = kind;
            checkpoint->advice = g_intern_string(member_text(rule, "advice"));
        }
        return;
    }
}

ComfyCheckpoint *checkpoint_new(const Model *model)
{
    g_autoptr(json_t) data = embedded_json("comfyui.json");
    ComfyCheckpoint *checkpoint = g_new(ComfyCheckpoint, 1);
    *checkpoint = (ComfyCheckpoint){.model = model,
                                    .members = g_new0(ComfyTensor, model->tensor_count),
                                    .texts = g_string_chunk_new(1 << 16)};
    bool any_prefixed = name_modules(checkpoint, data);
    find_companions(checkpoint, data, any_prefixed);
    find_roles(checkpoint, data);

    bool is_denoiser =
        any_prefixed || first_layer_among(checkpoint, json_object_get(data, "denoisers"));
    if (!is_denoiser)
        checkpoint->token_table =
            first_layer_among(checkpoint, json_object_get(data, "token_tables"));
    find_float_layers(checkpoint, json_object_get(data, "loaded_as_floats"), is_denoiser);
    return checkpoint;
}

bool model_is_diffusion_checkpoint(const Model *model)
{
    if (model->metadata || model->config)
        return false;
    g_autoptr(json_t) data = embedded_json("comfyui.json");
    const json_t *prefixes = json_object_get(data, "diffusion_prefixes");
    g_autoptr(GPtrArray) denoisers = patterns_new(json_object_get(data, "denoisers"));
    for (size_t i = 0; i < model->tensor_count; i++) {
        const char *name = model->tensors[i].name;
        if (list_prefix_length(prefixes, name) > 0 || patterns_match(denoisers, name))
            return true;
    }
    return false;
}

void checkpoint_free(ComfyCheckpoint *checkpoint)
{
    g_free(checkpoint->members);
    g_string_chunk_free(checkpoint->texts);
    g_free(checkpoint);
}
