#include "model/model.h"

#include "model/companion.h"
#include "model/hub/download.h"

#include <stdlib.h>
#include <string.h>

static void close_input(void *input)
{
    input_close(input);
}

static void free_layer(void *layer)
{
    stored_layer_free(layer);
}

Model *model_new(const char *path)
{
    Model *model = g_new0(Model, 1);
    model->path = g_strdup(path);
    model->inputs = g_ptr_array_new_with_free_func(close_input);
    model->layers = g_ptr_array_new_with_free_func(free_layer);
    model->merged_factors = g_array_new(FALSE, FALSE, sizeof(double));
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
    model->folder = g_strdup(other->folder);
    model->builtin_files = other->builtin_files ? g_hash_table_ref(other->builtin_files) : NULL;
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
    gguf_metadata_free(model->metadata);
    json_decref(model->notes);
    json_decref(model->config);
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

static int compare_names(const void *a, const void *b)
{
    return text_compare_naturally(((const Tensor *)a)->name, ((const Tensor *)b)->name);
}

static const char *file_of(const Model *model, const Tensor *tensor)
{
    return tensor->view->input ? tensor->view->input->path : model->path;
}

static bool refuse_twins(const Model *model, const Tensor *one, const Tensor *other, GError **error)
{
    if (one->view->input == other->view->input || one->view->layer || other->view->layer)
        return status_fail(error,
                           "%s: tensor %s comes twice; the file is damaged, so download or write "
                           "it again",
                           file_of(model, one), one->name);
    return status_fail(error,
                       "%s: tensor %s comes twice, here and in %s; the files belong to different "
                       "sets, so download the model again",
                       file_of(model, one), one->name, file_of(model, other));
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
            return refuse_twins(model, tensor - 1, tensor, error);
        if (tensor->view->columns > VIEW_MAX_COLUMNS)
            return status_fail(error,
                               "%s: tensor %s has rows of %zu, past the limit of %d; store it "
                               "with shorter rows",
                               file_of(model, tensor), tensor->name, tensor->view->columns,
                               VIEW_MAX_COLUMNS);
        model->weight_count += shape_elements(&tensor->view->shape);
        model->weight_bytes += view_stored_bytes(tensor->view);
    }
    return true;
}

const Tensor *model_find(const Model *model, const char *name)
{
    Tensor wanted = {.name = (char *)name};
    return bsearch(&wanted, model->tensors, model->tensor_count, sizeof(Tensor), compare_names);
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
        uint64_t total = g_array_index(totals, uint64_t, index) += shape_elements(&view->shape);
        if (total > most) {
            most = total;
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

bool model_read_file(const Model *model, const char *name, GBytes **contents, GError **error)
{
    if (model->folder) {
        g_autofree char *path = g_build_filename(model->folder, name, NULL);
        *contents = NULL;
        return hub_download_companion(model->hub, path, error) &&
               companion_read(path, contents, error);
    }
    GBytes *builtin = model->builtin_files ? g_hash_table_lookup(model->builtin_files, name) : NULL;
    *contents = builtin ? g_bytes_ref(builtin) : NULL;
    return true;
}

bool model_read_json(const Model *model, const char *name, json_t **document, GError **error)
{
    if (model->folder) {
        g_autofree char *path = g_build_filename(model->folder, name, NULL);
        *document = NULL;
        return hub_download_companion(model->hub, path, error) &&
               companion_read_json(path, document, error);
    }
    GBytes *builtin = model->builtin_files ? g_hash_table_lookup(model->builtin_files, name) : NULL;
    *document = builtin ? json_scan_file(name, builtin, error) : NULL;
    return *document || !builtin;
}
