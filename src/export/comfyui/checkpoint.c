#include "export/comfyui/checkpoint.h"

#include "base/embedded.h"
#include "base/json.h"
#include "base/json_scan.h"

#include <string.h>

bool checkpoint_is_matrix(const Tensor *tensor)
{
    const Shape *shape = &tensor->view->shape;
    return shape->rank == 2 && shape->dims[0] > 1 && shape->dims[1] > 1 &&
           g_str_has_suffix(tensor->name, ".weight");
}

static GPtrArray *patterns_new(const json_t *list)
{
    GPtrArray *patterns = g_ptr_array_new_with_free_func((GDestroyNotify)g_pattern_spec_free);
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

/* Whether the tensor at `index` is a matrix of the main model. */
static bool is_layer(const ComfyCheckpoint *checkpoint, size_t index)
{
    return !checkpoint->tensors[index].companion &&
           checkpoint_is_matrix(&checkpoint->model->tensors[index]);
}

static const char *first_layer_among(const ComfyCheckpoint *checkpoint, const json_t *list)
{
    g_autoptr(GPtrArray) patterns = patterns_new(list);
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++)
        if (is_layer(checkpoint, i) && patterns_match(patterns, checkpoint->tensors[i].bare))
            return checkpoint->tensors[i].bare;
    return NULL;
}

/* Sets each tensor's module names. True if any has a prefix that only a diffusion model has. */
static bool name_modules(ComfyCheckpoint *checkpoint, const json_t *data)
{
    bool any_prefixed = false;
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        const char *name = checkpoint->model->tensors[i].name, *dot = strrchr(name, '.');
        ComfyTensor *tensor = &checkpoint->tensors[i];
        tensor->module = g_string_chunk_insert_len(checkpoint->texts, name, dot ? dot - name : 0);
        size_t skipped = list_prefix_length(json_object_get(data, "diffusion_prefixes"), name);
        any_prefixed |= skipped > 0;
        if (skipped == 0)
            skipped = list_prefix_length(json_object_get(data, "other_prefixes"), name);
        tensor->bare = tensor->module + MIN(skipped, strlen(tensor->module));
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

/* Marks the tensors of VAEs and text encoders. With no diffusion model beside them they stay
 * unmarked, since they are then what is to be converted. */
static void find_companions(ComfyCheckpoint *checkpoint, const json_t *data, bool any_prefixed)
{
    const Model *model = checkpoint->model;
    bool accompanied = any_prefixed;
    for (size_t i = 0; i < model->tensor_count; i++) {
        checkpoint->tensors[i].companion = companion_of(data, model->tensors[i].name, any_prefixed);
        accompanied |= is_layer(checkpoint, i);
    }
    for (size_t i = 0; !accompanied && i < model->tensor_count; i++)
        checkpoint->tensors[i].companion = NULL;
}

/* The last `count` dot-separated parts of a name. */
static const char *last_parts(const char *name, size_t count)
{
    const char *start = name + strlen(name);
    while (start > name && (start[-1] != '.' || --count > 0))
        start--;
    return start;
}

/* Gives `kind` to the matrices whose names end in parts that match the pattern. */
static void find_kind(ComfyCheckpoint *checkpoint, const char *kind, const char *text)
{
    g_autoptr(GPatternSpec) pattern = g_pattern_spec_new(text);
    size_t parts = 1;
    for (const char *at = text; *at; at++)
        parts += *at == '.';
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        ComfyTensor *tensor = &checkpoint->tensors[i];
        if (!tensor->kind && checkpoint->model->tensors[i].view->shape.rank == 2 &&
            g_pattern_spec_match_string(pattern, last_parts(tensor->bare, parts)))
            tensor->kind = g_intern_string(kind);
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
        checkpoint->tensors[i].shape_is_read =
            is_layer(checkpoint, i) && patterns_match(read, checkpoint->tensors[i].bare);
}

/* Whether the main model has such a module, with so many rows unless that is 0. */
static bool has_module(const ComfyCheckpoint *checkpoint, const json_t *text, uint64_t rows)
{
    g_autoptr(GPatternSpec) pattern = g_pattern_spec_new(json_string_value(text));
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        const ComfyTensor *tensor = &checkpoint->tensors[i];
        if (!tensor->companion && (rows == 0 || checkpoint->model->tensors[i].view->rows == rows) &&
            g_pattern_spec_match_string(pattern, tensor->bare))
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

/* Applies the first of the rules for models that ComfyUI loads only as floats. */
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
            ComfyTensor *tensor = &checkpoint->tensors[i];
            if (!tensor->kind && (only->len == 0 || patterns_match(only, tensor->bare)))
                tensor->kind = kind;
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
                                    .tensors = g_new0(ComfyTensor, model->tensor_count),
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

void checkpoint_free(ComfyCheckpoint *checkpoint)
{
    g_free(checkpoint->tensors);
    g_string_chunk_free(checkpoint->texts);
    g_free(checkpoint);
}
