#include "container/container.h"

#include <string.h>

static const Container *const containers[] = {&container_gguf, &container_safetensors};

const Container *container_named(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(containers); i++)
        if (text_same_word(name, containers[i]->name))
            return containers[i];
    return NULL;
}

static bool starts_with(const char *start, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && g_ascii_strncasecmp(start, prefix, strlen(prefix)) == 0;
}

bool identify_refuse_placeholder(const char *path, const char *start, size_t size, GError **error)
{
    for (; size > 0 && g_ascii_isspace(*start); size--)
        start++;
    if (starts_with(start, size, "version https://git-lfs"))
        return status_fail(error,
                           "%s: is a Git LFS pointer, not the file itself; run `git lfs pull` in "
                           "its repository",
                           path);
    if (starts_with(start, size, "<!doctype html") || starts_with(start, size, "<html"))
        return status_fail(error,
                           "%s: is an HTML page, not the file itself; download it again with "
                           "`hf download`, or from the link that has /resolve/ in it",
                           path);
    return true;
}

bool identify_refuse_pickle(const char *path, GError **error)
{
    return status_fail(error,
                       "%s: is a PyTorch pickle, which can run code and is never loaded; download "
                       "the model's safetensors files, or save it again with transformers' "
                       "save_pretrained or safetensors.torch.save_file",
                       path);
}

/* torch.save writes a zip archive or, in old versions, a bare pickle of protocol 2 to 5. */
static bool is_pickle(const char *start, size_t size)
{
    return starts_with(start, size, "PK\3\4") ||
           (starts_with(start, size, "\x80") && start[1] >= 2 && start[1] <= 5);
}

bool identify_container(const Input *input, const Container **container, GError **error)
{
    char start[256] = {0};
    size_t size = MIN(input->size, sizeof start);
    if (size == 0)
        return status_fail(error, "%s: the file is empty; copy or download it again", input->path);
    if (!input_read(input, 0, start, size, error))
        return false;

    for (size_t i = 0; i < G_N_ELEMENTS(containers); i++) {
        *container = containers[i];
        if (containers[i]->recognises(start, size))
            return true;
    }
    *container = NULL;
    if (memcmp(start, (char[sizeof start]){0}, sizeof start) == 0 && size == sizeof start)
        return status_fail(error,
                           "%s: starts with zeros where its header should be; let its download or "
                           "copy finish, or get it again",
                           input->path);
    if (is_pickle(start, size))
        return identify_refuse_pickle(input->path, error);
    return identify_refuse_placeholder(input->path, start, size, error);
}
