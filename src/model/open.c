/* Tells what kind of source a path names, and opens it. */
#include "model/demo.h"
#include "model/source.h"

#include <errno.h>
#include <string.h>

static bool looks_like_hub_id(const char *path)
{
    if (!g_regex_match_simple("^\\w[\\w.-]*/\\w[\\w.-]*$", path, 0, 0) ||
        g_regex_match_simple("\\.(gguf|safetensors|ya?ml|json|bin|pth?|ckpt)$", path, 0, 0))
        return false;
    /* Under a folder that exists, a slip in the name is the likelier mistake. */
    g_autofree char *owner = g_path_get_dirname(path);
    return !g_file_test(owner, G_FILE_TEST_IS_DIR);
}

static bool refuse_missing(const char *path, GError **error)
{
    if (!looks_like_hub_id(path))
        return status_fail(error,
                           "%s: no such file or folder; name a model's folder, a safetensors or "
                           "GGUF file, or " MODEL_DEMO,
                           path);
    return status_fail(error,
                       "%s: no such file or folder; if it is a model on Hugging Face, download it "
                       "first, with `hf download %s --local-dir %s`",
                       path, path, strchr(path, '/') + 1);
}

static bool open_file(Model *model, const char *path, GError **error)
{
    g_autoptr(Input) input = input_open(path, error);
    Container container;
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

Model *model_open(const char *path, GError **error)
{
    if (strcmp(path, MODEL_DEMO) == 0)
        return demo_new();
    g_autoptr(Model) model = model_new(path);
    if (!open_path(model, path, error) || !model_finish(model, error))
        return NULL;
    return g_steal_pointer(&model);
}
