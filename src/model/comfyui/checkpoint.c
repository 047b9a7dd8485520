#include "model/comfyui/checkpoint.h"

#include "base/embedded.h"
#include "format/json_members.h"
#include "format/json_scan.h"
#include "model/export/export.h"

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
static bool is_layer(const Checkpoint *checkpoint, size_t index)
{
    return !checkpoint->members[index].companion &&
           checkpoint_is_matrix(&checkpoint->model->tensors[index]);
}

static const char *first_layer_among(const Checkpoint *checkpoint, const json_t *list)
{
    g_autoptr(GPtrArray) patterns = patterns_new(list);
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++)
        if (is_layer(checkpoint, i) && patterns_match(patterns, checkpoint->members[i].bare))
            return checkpoint->members[i].bare;
    return NULL;
}

/* Returns whether any tensor has a prefix that only a diffusion model has. */
static bool name_modules(Checkpoint *checkpoint, const json_t *knowledge)
{
    bool any_prefixed = false;
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        const char *name = checkpoint->model->tensors[i].name, *dot = strrchr(name, '.');
        Member *member = &checkpoint->members[i];
        member->module = g_string_chunk_insert_len(checkpoint->texts, name, dot ? dot - name : 0);
        size_t skipped = list_prefix_length(json_object_get(knowledge, "diffusion_prefixes"), name);
        any_prefixed |= skipped > 0;
        if (skipped == 0)
            skipped = list_prefix_length(json_object_get(knowledge, "other_prefixes"), name);
        member->bare = member->module + MIN(skipped, strlen(member->module));
    }
    return any_prefixed;
}

static const char *companion_of(const json_t *knowledge, const char *name, bool any_prefixed)
{
    const char *companion;
    json_t *prefixes;
    json_object_foreach (json_object_get(knowledge, "companion_prefixes"), companion, prefixes)
        if (list_prefix_length(prefixes, name) > 0)
            return g_intern_string(companion);
    bool outside = list_prefix_length(json_object_get(knowledge, "diffusion_prefixes"), name) == 0;
    return any_prefixed && outside ? "other model" : NULL;
}

/* With no diffusion model beside them, they are what is to be converted. */
static void find_companions(Checkpoint *checkpoint, const json_t *knowledge, bool any_prefixed)
{
    const Model *model = checkpoint->model;
    bool accompanied = any_prefixed;
    for (size_t i = 0; i < model->tensor_count; i++) {
        checkpoint->members[i].companion =
            companion_of(knowledge, model->tensors[i].name, any_prefixed);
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

static void find_kind(Checkpoint *checkpoint, const char *kind, const char *text)
{
    g_autoptr(GPatternSpec) pattern = g_pattern_spec_new(text);
    size_t parts = 1;
    for (const char *dot = text; (dot = strchr(dot, '.')); dot++)
        parts++;
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        Member *member = &checkpoint->members[i];
        if (!member->kind && checkpoint->model->tensors[i].view->shape.rank == 2 &&
            g_pattern_spec_match_string(pattern, last_parts(member->bare, parts)))
            member->kind = g_intern_string(kind);
    }
}

static void find_roles(Checkpoint *checkpoint, const json_t *knowledge)
{
    const char *kind;
    json_t *list;
    json_object_foreach (json_object_get(knowledge, "not_linear"), kind, list)
        for (size_t i = 0; i < json_array_size(list); i++)
            find_kind(checkpoint, kind, json_string_value(json_array_get(list, i)));

    g_autoptr(GPtrArray) read = patterns_new(json_object_get(knowledge, "shape_is_read"));
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++)
        checkpoint->members[i].shape_is_read =
            is_layer(checkpoint, i) && patterns_match(read, checkpoint->members[i].bare);
}

Checkpoint *checkpoint_new(const Model *model)
{
    g_autoptr(json_t) knowledge = embedded_json("comfyui.json");
    Checkpoint *checkpoint = g_new(Checkpoint, 1);
    *checkpoint = (Checkpoint){.model = model,
                               .members = g_new0(Member, model->tensor_count),
                               .texts = g_string_chunk_new(1 << 16)};
    bool any_prefixed = name_modules(checkpoint, knowledge);
    find_companions(checkpoint, knowledge, any_prefixed);
    find_roles(checkpoint, knowledge);

    const char *table =
        any_prefixed ? NULL
                     : first_layer_among(checkpoint, json_object_get(knowledge, "token_tables"));
    if (table && !first_layer_among(checkpoint, json_object_get(knowledge, "denoisers"))) {
        checkpoint->token_table = table;
        checkpoint->loaded_as_floats =
            first_layer_among(checkpoint, json_object_get(knowledge, "loaded_as_floats")) != NULL;
    }
    return checkpoint;
}

bool export_is_diffusion_checkpoint(const Model *model)
{
    if (model->metadata || model->config)
        return false;
    g_autoptr(json_t) knowledge = embedded_json("comfyui.json");
    const json_t *prefixes = json_object_get(knowledge, "diffusion_prefixes");
    g_autoptr(GPtrArray) denoisers = patterns_new(json_object_get(knowledge, "denoisers"));
    for (size_t i = 0; i < model->tensor_count; i++) {
        const char *name = model->tensors[i].name;
        if (list_prefix_length(prefixes, name) > 0 || patterns_match(denoisers, name))
            return true;
    }
    return false;
}

void checkpoint_free(Checkpoint *checkpoint)
{
    g_free(checkpoint->members);
    g_string_chunk_free(checkpoint->texts);
    g_free(checkpoint);
}
