#include "measure/cache.h"

#include "base/digest.h"
#include "base/path.h"

#include <string.h>
#include <unistd.h>

GChecksum *cache_key_new(const char *version)
{
    GChecksum *key = g_checksum_new(G_CHECKSUM_MD5);
    g_checksum_update(key, (const guchar *)PACKAGE_VERSION " ", -1);
    g_checksum_update(key, (const guchar *)version, -1);
    return key;
}

void cache_key_add_file(GChecksum *key, const Input *input)
{
    if (input->checksum) {
        g_checksum_update(key, (const guchar *)input->checksum, -1);
        return;
    }
    const struct stat *file = &input->identity;
    FileStamp stamps[] = {path_stamp_written(file), path_stamp_changed(file)};
    g_checksum_update(key, (const guchar *)&file->st_ino, sizeof file->st_ino);
    g_checksum_update(key, (const guchar *)stamps, sizeof stamps);
}

void cache_key_add_model(GChecksum *key, const Model *model)
{
    for (guint i = 0; i < model->inputs->len; i++)
        cache_key_add_file(key, model->inputs->pdata[i]);
    g_checksum_update(key, (const guchar *)model->merged_factors->data,
                      (gssize)(model->merged_factors->len * sizeof(double)));
}

bool cache_key_add_export(GChecksum *key, const Export *export, GError **error)
{
    cache_key_add_model(key, export->model);
    for (guint i = 0; i < export->metadata->fields->len; i++) {
        const GgufField *field = export->metadata->fields->pdata[i];
        g_checksum_update(key, (const guchar *)field->key, -1);
        g_checksum_update(key, g_bytes_get_data(field->value, NULL),
                          (gssize)g_bytes_get_size(field->value));
    }
    /* Some tensors follow from settings rather than from files. */
    for (size_t i = 0; i < export->tensor_count; i++) {
        const View *view = export->tensors[i].view;
        size_t rows = view->shape.rank == 1 ? view->rows : 1;
        g_autofree float *values = g_new(float, rows * view->columns);
        if (!view_read(view, view->rows - rows, rows, values, error))
            return false;
        g_checksum_update(key, (const guchar *)values,
                          (gssize)(rows * view->columns * sizeof *values));
    }
    return true;
}

char *cache_path(const char *kind, GChecksum *key)
{
    return g_build_filename(g_get_user_cache_dir(), PACKAGE, kind, g_checksum_get_string(key),
                            NULL);
}

void cache_trim(const char *path, unsigned most)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autoptr(GPtrArray) kept = path_list_newest_first(folder);
    for (guint i = most; i < kept->len; i++)
        unlink(kept->pdata[i]);
}

bool cache_store(const char *path, const void *contents, size_t size, unsigned most, GError **error)
{
    if (!path_store(path, contents, size, error))
        return false;
    cache_trim(path, most);
    return true;
}

bool cache_keep(const char *path, const void *contents, size_t size, unsigned most, GError **error)
{
    g_autofree guint8 *file = g_malloc(size + sizeof(Digest));
    if (size > 0)
        memcpy(file, contents, size);
    Digest digest = digest_of(file, size);
    memcpy(file + size, &digest, sizeof digest);
    return cache_store(path, file, size + sizeof(Digest), most, error);
}

GBytes *cache_load(const char *path, size_t limit)
{
    g_autoptr(GBytes) file = input_read_all(path, limit + sizeof(Digest), NULL);
    if (!file || g_bytes_get_size(file) < sizeof(Digest))
        return NULL;
    size_t size = g_bytes_get_size(file) - sizeof(Digest);
    const guint8 *contents = g_bytes_get_data(file, NULL);
    Digest stated;
    memcpy(&stated, contents + size, sizeof stated);
    return digest_equal(stated, digest_of(contents, size)) ? g_bytes_new_from_bytes(file, 0, size)
                                                           : NULL;
}
