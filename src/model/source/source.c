#include "model/source/source.h"

#include "base/input_limits.h"
#include "container/gguf/read.h"
#include "container/safetensors/read.h"
#include "container/zero_runs.h"
#include "hub/range_cache.h"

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

bool source_identify(const Input *input, ContainerId *container, GError **error)
{
    if (!identify_container(input, container, error))
        return false;
    if (*container != CONTAINER_UNKNOWN)
        return true;
    return status_fail(error,
                       "%s: is neither a GGUF nor a safetensors file%s; name one of those, or a "
                       "model's folder",
                       input->path, input->size <= 8 ? ", or is cut short" : "");
}

Header *source_read_header(Model *model, const char *path, ContainerId expected, GError **error)
{
    Input *input = hub_open_input(model->hub, path, error);
    if (!input)
        return NULL;
    g_ptr_array_add(model->inputs, input);
    ContainerId container;
    if (!source_identify(input, &container, error))
        return NULL;
    if (container != expected) {
        status_fail(error, "%s: is a %s file, whatever its name says; open it by itself", path,
                    container == CONTAINER_GGUF ? "GGUF" : "safetensors");
        return NULL;
    }
    Header *header =
        container == CONTAINER_GGUF ? gguf_read(input, error) : safetensors_read(input, error);
    if (header)
        zero_runs_watch(input, header);
    else
        zero_runs_explain(input, error);
    return header;
}

bool source_add_tensor(Model *model, const Header *header, const StoredTensor *tensor,
                       GError **error)
{
    model_add_tensor(model, tensor->name, view_new_stored(header->input, tensor));
    return header_check_limit(header->input, "tensors, with the files before it",
                              model->tensor_count, LIMIT_TENSORS, error);
}
