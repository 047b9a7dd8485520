#include "scratch.h"

#include "container/header.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int scratch_enter(void **state)
{
    char *folder = g_dir_make_tmp("quantplan-test-XXXXXX", NULL);
    *state = folder;
    return folder ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *status G_GNUC_UNUSED,
                        int kind G_GNUC_UNUSED, struct FTW *place G_GNUC_UNUSED)
{
    return remove(path);
}

int scratch_leave(void **state)
{
    g_autofree char *folder = *state;
    return chdir("/") || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void scratch_patch(const char *path, uint64_t offset, const void *data, size_t size)
{
    int descriptor = open(path, O_WRONLY);
    assert_int_equal(pwrite(descriptor, data, size, (off_t)offset), size);
    close(descriptor);
}

void scratch_write(const char *path, const void *data, size_t size)
{
    assert_true(g_file_set_contents(path, data, (gssize)size, NULL));
}

void scratch_write_text(const char *path, const char *text)
{
    scratch_write(path, text, strlen(text));
}

void scratch_write_safetensors(const char *path, const char *header, const void *data, size_t size)
{
    uint64_t length = strlen(header);
    scratch_write(path, &length, sizeof length);
    scratch_patch(path, sizeof length, header, length);
    assert_int_equal(truncate(path, (off_t)(sizeof length + length + size)), 0);
    if (data)
        scratch_patch(path, sizeof length + length, data, size);
}

uint64_t scratch_place(const GgufMetadata *metadata, StoredTensor *tensors, size_t count)
{
    uint64_t table_bytes = 0;
    for (size_t i = 0; i < count; i++)
        table_bytes += gguf_entry_bytes(tensors[i].name, &tensors[i].shape);
    uint64_t end = gguf_data_start(metadata, table_bytes);
    for (size_t i = 0; i < count; i++) {
        tensors[i].offset = end;
        end += gguf_padded(type_bytes(tensors[i].type, shape_elements(&tensors[i].shape)));
    }
    return end;
}

void scratch_write_gguf(const char *path, const GgufMetadata *metadata, StoredTensor *tensors,
                        size_t count, const void *const *data)
{
    uint64_t size = scratch_place(metadata, tensors, count);
    g_autoptr(GBytes) header = gguf_header(metadata, tensors, count);
    scratch_write(path, g_bytes_get_data(header, NULL), g_bytes_get_size(header));
    assert_int_equal(truncate(path, (off_t)size), 0);
    for (size_t i = 0; data && i < count; i++)
        scratch_patch(path, tensors[i].offset, data[i], stored_tensor_bytes(&tensors[i]));
}

void assert_error_says(GError **error, const char *words)
{
    const char *message = *error ? (*error)->message : "(no error)";
    if (!strstr(message, words))
        fail_msg("\"%s\" lacks \"%s\"", message, words);
    g_clear_error(error);
}
