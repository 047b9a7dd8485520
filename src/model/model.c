#include "model/model.h"

#include "base/embedded.h"
#include "base/json.h"
#include "hub/repository.h"

#include <stdlib.h>
#include <string.h>

static void free_adapter_file(void *pointer)
{
    AdapterFile *file = pointer;
    g_free(file->path);
    g_bytes_unref(file->contents);
    g_free(file);
}

static void clear_merged_adapter(void *adapter)
{
    g_free(((MergedAdapter *)adapter)->name);
}

Model *model_new(const char *path)
{
    Model *model = g_new0(Model, 1);
    model->path = g_strdup(path);
    model->inputs = g_ptr_array_new_with_free_func((GDestroyNotify)input_close);
    model->layers = g_ptr_array_new_with_free_func((GDestroyNotify)stored_layer_free);
    model->merged_factors = g_array_new(FALSE, FALSE, sizeof(double));
    model->adapter_files =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_adapter_file);
    model->adapters = g_array_new(FALSE, FALSE, sizeof(MergedAdapter));
    g_array_set_clear_func(model->adapters, clear_merged_adapter);
    model->owned = g_ptr_array_new_with_free_func(g_free);
    model->warnings = warnings_new();
    return model;
}

Model *model_new_like(const Model *other, const char *path)
{
    Model *model = model_new(path);
    model->name = g_strdup(other->name);
    model->architecture = g_strdup(other->architecture);
    model->synthetic = other->synthetic;
    model->config = json_deep_copy(other->config);
    model->description = json_deep_copy(other->description);
    model->description_path = g_strdup(other->description_path);
    model->folder = g_strdup(other->folder);
    model->builtin_files = other->builtin_files ? g_hash_table_ref(other->builtin_files) : NULL;
    g_hash_table_unref(model->adapter_files);
    model->adapter_files = g_hash_table_ref(other->adapter_files);
    return model;
}

void model_free(Model *model)
{
    if (!model)
        return;
    for (size_t i = 0; i < model->tensor_count; i++) {
        g_free(model->tensors[i].name);
        g_free(model->tensors[i].view);
    }
    g_free(model->tensors);
    g_ptr_array_unref(model->inputs);
    g_ptr_array_unref(model->layers);
    g_array_unref(model->merged_factors);
    g_ptr_array_unref(model->owned);
    g_datalist_clear(&model->shared);
    g_ptr_array_unref(model->warnings);
    g_clear_pointer(&model->builtin_files, g_hash_table_unref);
    g_hash_table_unref(model->adapter_files);
    g_array_unref(model->adapters);
    gguf_metadata_free(model->metadata);
    json_decref(model->notes);
    json_decref(model->config);
    json_decref(model->description);
    g_free(model->description_path);
    hub_close(model->hub);
    g_free(model->folder);
    g_free(model->architecture);
    g_free(model->name);
    g_free(model->path);
    g_free(model);
}

void model_add_tensor(Model *model, const char *name, View *view)
{
    /* The table is full whenever its length is zero or a power of two. */
    size_t count = model->tensor_count++;
    if ((count & (count - 1)) == 0)
        model->tensors = g_renew(Tensor, model->tensors, MAX(2 * count, 1));
    model->tensors[count] = (Tensor){g_strdup(name), view};
}

void model_replace_view(Model *model, Tensor *tensor, View *view)
{
    g_ptr_array_add(model->owned, tensor->view);
    tensor->view = view;
}

void model_drop_tensors(Model *model)
{
    size_t kept = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        if (model->tensors[i].view)
            model->tensors[kept++] = model->tensors[i];
        else
            g_free(model->tensors[i].name);
    }
    model->tensor_count = kept;
}

static int compare_names(const void *a, const void *b)
{
    return text_compare_naturally(((const Tensor *)a)->name, ((const Tensor *)b)->name);
}

static const char *file_of(const Model *model, const Tensor *tensor)
{
    return tensor->view->input ? tensor->view->input->path : model->path;
}

static bool refuse_duplicate(const Model *model, const Tensor *one, const Tensor *other,
                             GError **error)
{
    if (one->view->input == other->view->input || one->view->layer || other->view->layer)
        return status_fail(error, "%s: tensor %s comes twice; write the file again",
                           file_of(model, one), one->name);
    return status_fail(error,
                       "%s: tensor %s comes twice, here and in %s; the files belong to different "
                       "sets, so remove the stale ones",
                       file_of(model, one), one->name, file_of(model, other));
}

void model_count_weights(Model *model)
{
    model->weight_count = model->weight_bytes = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        model->weight_count += shape_elements(&model->tensors[i].view->shape);
        model->weight_bytes += view_stored_bytes(model->tensors[i].view);
    }
}

bool model_finish(Model *model, GError **error)
{
    if (model->tensor_count == 0)
        return status_fail(error, "%s: holds no tensors; name a file or folder with weights in it",
                           model->path);
    qsort(model->tensors, model->tensor_count, sizeof(Tensor), compare_names);
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Tensor *tensor = &model->tensors[i];
        if (i > 0 && strcmp(tensor[-1].name, tensor->name) == 0)
            return refuse_duplicate(model, tensor - 1, tensor, error);
        if (tensor->view->columns > VIEW_MAX_COLUMNS)
            return status_fail(error,
                               "%s: tensor %s has rows of %zu, past the limit of %d; store it "
                               "with shorter rows",
                               file_of(model, tensor), tensor->name, tensor->view->columns,
                               VIEW_MAX_COLUMNS);
    }
    model_count_weights(model);
    return true;
}

const Tensor *model_find(const Model *model, const char *name)
{
    Tensor wanted = {.name = (char *)name};
    return bsearch(&wanted, model->tensors, model->tensor_count, sizeof(Tensor), compare_names);
}

bool model_is_diffusion_checkpoint(const Model *model)
{
    if (model->metadata || model->config)
        return false;
    g_autoptr(json_t) data = embedded_json("comfyui.json");
    const json_t *prefixes = json_object_get(data, "diffusion_prefixes");
    size_t index;
    json_t *text;
    json_array_foreach (json_object_get(data, "denoisers"), index, text) {
        g_autoptr(GPatternSpec) denoiser = g_pattern_spec_new(json_string_value(text));
        for (size_t i = 0; i < model->tensor_count; i++)
            if (g_pattern_spec_match_string(denoiser, model->tensors[i].name))
                return true;
    }
    for (size_t i = 0; i < model->tensor_count; i++)
        if (list_prefix_length(prefixes, model->tensors[i].name) > 0)
            return true;
    return false;
}

static const Type *commonest_type(const Model *model, bool as_stored)
{
    g_autoptr(GArray) totals = g_array_new(FALSE, TRUE, sizeof(uint64_t));
    const Type *main_type = model->tensors[0].view->type;
    uint64_t most = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const View *view = model->tensors[i].view;
        const Type *type = as_stored ? view->stored_type : view->type;
        unsigned index = type_index(type);
        if (index >= totals->len)
            g_array_set_size(totals, index + 1);
        uint64_t *total = &g_array_index(totals, uint64_t, index);
        *total += shape_elements(&view->shape);
        if (*total > most) {
            most = *total;
            main_type = type;
        }
    }
    return main_type;
}

const Type *model_main_type(const Model *model)
{
    return commonest_type(model, false);
}

const Type *model_main_stored_type(const Model *model)
{
    return commonest_type(model, true);
}

bool model_class_matches(const json_t *config, const char *pattern)
{
    const json_t *classes = json_object_get(config, "architectures");
    const char *class = json_string_value(json_array_get(classes, 0));
    return class && g_regex_match_simple(pattern, class, 0, 0);
}
