/* model_open: tells what kind of source a path names, and opens it. */
#include "base/input_limits.h"
#include "container/zero_runs.h"
#include "hub/range_cache.h"
#include "model/fetch.h"
#include "model/side_scales.h"
#include "model/source/demo.h"
#include "model/source/source.h"
#include "model/user_description.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

/* For the standard streams, the output and whatever else the program opens. */
enum { SPARE_DESCRIPTORS = 16 };

bool source_check_file_count(const Model *model, size_t count, GError **error)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || count + SPARE_DESCRIPTORS <= limit.rlim_cur)
        return true;
    return status_fail(error,
                       "%s: has %zu files, more than this process may keep open; raise the limit "
                       "with `ulimit -n %zu`",
                       model->path, count, 2 * (count + SPARE_DESCRIPTORS));
}

/* Fails for a file that is neither GGUF nor safetensors. */
static bool source_identify(const Input *input, const Container **container, GError **error)
{
    if (!identify_container(input, container, error))
        return false;
    if (*container)
        return true;
    return status_fail(error,
                       "%s: is neither a GGUF nor a safetensors file%s; name one of those, or a "
                       "model's folder",
                       input->path, input->size <= 8 ? ", or is cut short" : "");
}

Header *source_read_header(Model *model, const char *path, const Container *expected,
                           GError **error)
{
    Input *input = hub_open_input(model->hub, path, error);
    if (!input)
        return NULL;
    g_ptr_array_add(model->inputs, input);
    const Container *container;
    if (!source_identify(input, &container, error))
        return NULL;
    if (container != expected) {
        status_fail(error, "%s: is a %s file, whatever its name says; open it by itself", path,
                    container->name);
        return NULL;
    }
    Header *header = container->read_header(input, error);
    if (header)
        zero_runs_watch(input, header);
    else
        zero_runs_explain(input, error);
    return header;
}

static bool open_file(Model *model, const char *path, GError **error)
{
    g_autoptr(Input) input = hub_open_input(model->hub, path, error);
    const Container *container;
    if (!input || !source_identify(input, &container, error))
        return false;
    if (container->describes_model)
        return source_open_gguf(model, path, error);
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *file = g_path_get_basename(path);
    return source_open_safetensors(model, folder, file, error);
}

static bool open_path(Model *model, const char *path, GError **error)
{
    struct stat status;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) ? source_open_safetensors(model, path, NULL, error)
                                       : open_file(model, path, error);
    if (errno != ENOENT)
        return status_errno(error, "%s: cannot open", path);
    return status_fail(error,
                       "%s: no such file or folder; name a model's folder, a safetensors or GGUF "
                       "file, a model on the hub as hf://OWNER/NAME, or " MODEL_DEMO,
                       path);
}

static bool open_on_hub(Model *model, const char *name, GError **error)
{
    bool is_folder;
    model->hub = hub_open(name, model->warnings, error);
    g_autofree char *path = model->hub ? hub_named_path(model->hub, &is_folder, error) : NULL;
    if (!path)
        return false;
    bool opened = is_folder ? source_open_safetensors(model, path, NULL, error)
                            : open_file(model, path, error);
    if (!opened) {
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
    bool opened = hub_is_id(path) ? open_on_hub(model, path, error) : open_path(model, path, error);
    if (!opened || !model_finish(model, error) || !user_description_find(model, error))
        return NULL;
    if (model->metadata)
        side_scales_join(model);
    return g_steal_pointer(&model);
}
