#include "export/gguf/dense_modules.h"

#include "export/gguf/task.h"
#include "model/views/transforms.h"

#define WEIGHT "linear.weight"

static bool check_settings(const Model *model, const char *folder, GError **error)
{
    g_autofree char *name = g_build_filename(folder, "config.json", NULL);
    g_autoptr(JsonSettings) settings = settings_read(model, name, error);
    if (!settings)
        return false;
    if (!g_str_has_suffix(settings_text(settings, "activation_function", ""), ".Identity"))
        settings_refuse(settings, "activation_function",
                        "llama.cpp applies none after a Dense module; " GGUF_OTHER_FORMAT);
    if (settings_flag(settings, "bias", true))
        settings_refuse(settings, "bias", "llama.cpp adds none here; " GGUF_OTHER_FORMAT);
    if (settings_flag(settings, "use_residual", false))
        settings_refuse(settings, "use_residual", "llama.cpp adds none here; " GGUF_OTHER_FORMAT);
    return settings_ok(settings, error);
}

/* A new view with a copy of the module's matrix, which must have `columns`, and `rows` unless that
 * is 0. The copy is bounded as every companion file is. */
static View *read_matrix(const Model *model, const char *name, uint64_t rows, size_t columns,
                         GError **error)
{
    g_autofree char *path = model_file_path(model, name);
    g_autoptr(GBytes) downloaded = NULL;
    if (!model_read_file(model, name, &downloaded, error))
        return NULL;
    if (!downloaded) {
        status_fail(
            error,
            "%s: is missing, and modules.json lists its module; copy it from the original model",
            path);
        return NULL;
    }
    g_autoptr(Model) module = model_open(path, error);
    if (!module)
        return NULL;
    const Tensor *weight = model_find(module, WEIGHT);
    const View *view = weight ? weight->view : NULL;
    if (!view || view->shape.rank != 2 || view->type->kind != TYPE_KIND_FLOAT || view->rows == 0 ||
        view->columns != columns || (rows && view->rows != rows)) {
        status_fail(
            error,
            "%s: must hold " WEIGHT ", floats with %zu columns, and llama.cpp needs the "
            "last Dense module to give hidden_size again; check the file, or " GGUF_OTHER_FORMAT,
            path, columns);
        return NULL;
    }
    g_autofree float *values = g_new(float, view->rows *columns);
    if (!view_read(view, 0, view->rows, values, error))
        return NULL;
    return view_new_matrix(values, view->rows, columns);
}

bool dense_modules_export(Export *export, const Architecture *architecture,
                          const char *const *folders, size_t count, GError **error)
{
    uint32_t n_embd = settings_count(architecture->config, "hidden_size"), columns = n_embd;
    for (size_t i = 0; i < count; i++) {
        if (!check_settings(export->model, folders[i], error))
            return false;
        g_autofree char *file = g_build_filename(folders[i], "model.safetensors", NULL);
        View *view = read_matrix(export->model, file, i + 1 == count ? n_embd : 0, columns, error);
        if (!view)
            return false;
        ShortText module = text_short("dense_%zu", i + 2);
        char *name = export_keep(export, g_strconcat(module.text, ".weight", NULL));
        export_add_tensor(export, (ExportTensor){.source_name = name,
                                                 .name = name,
                                                 .view = export_keep(export, view),
                                                 .fixed_reason = "projection"});
        gguf_set_u32(export->metadata,
                     export_arch_key(export, text_short("%s_feat_in", module.text).text), columns);
        columns = (uint32_t)view->rows;
        gguf_set_u32(export->metadata,
                     export_arch_key(export, text_short("%s_feat_out", module.text).text), columns);
    }
    return true;
}
