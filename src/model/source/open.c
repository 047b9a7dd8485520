/* Tells what kind of source a path names, and opens it. */
#include "hub/range_cache.h"
#include "model/fetch.h"
#include "model/side_scales.h"
#include "model/source/demo.h"
#include "model/source/source.h"

#include <errno.h>
#include <string.h>

static bool refuse_missing(const char *path, GError **error)
{
    return status_fail(error,
                       "%s: no such file or folder; name a model's folder, a safetensors or GGUF "
                       "file, a model on the hub as hf://OWNER/NAME, or " MODEL_DEMO,
                       path);
}

static bool open_file(Model *model, const char *path, GError **error)
{
    g_autoptr(Input) input = hub_open_input(model->hub, path, error);
    ContainerId container;
    if (!input || !source_identify(input, &container, error))
        return false;
    if (container == CONTAINER_GGUF)
        return source_open_gguf(model, path, error);
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *file = g_path_get_basename(path);
    return source_open_safetensors(model, folder, file, error);
}

static bool open_path(Model *model, const char *path, GError **error)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? refuse_missing(path, error)
                               : status_errno(error, "%s: cannot open", path);
    return S_ISDIR(status.st_mode) ? source_open_safetensors(model, path, NULL, error)
                                   : open_file(model, path, error);
}

static bool open_on_hub(Model *model, const char *name, GError **error)
{
    bool is_folder;
    model->hub = hub_open(name, model->warnings, error);
    g_autofree char *path = model->hub ? hub_named_path(model->hub, &is_folder, error) : NULL;
    if (!path)
        return false;
    if (!(is_folder ? source_open_safetensors(model, path, NULL, error)
                    : open_file(model, path, error))) {
        if (error)
            hub_rewrite_paths(model->hub, &(*error)->message);
        return false;
    }
    model_note_hub(model);
    return true;
}

Model *model_open(const char *path, GError **error)
{
    if (strcmp(path, MODEL_DEMO) == 0)
        return demo_new();
    g_autoptr(Model) model = model_new(path);
    if (!(hub_is_id(path) ? open_on_hub : open_path)(model, path, error) ||
        !model_finish(model, error))
        return NULL;
    if (model->metadata)
        side_scales_join(model);
    return g_steal_pointer(&model);
}
