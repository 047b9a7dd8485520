#include "encode/cache_key.h"

#include "base/checksum.h"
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

/* Up to this much is read whole, which takes some milliseconds. */
enum { WHOLE_BYTES = 64 << 20, SAMPLES = 16, SAMPLE_BYTES = 64 << 10 };

static void add_range(GChecksum *key, const Input *input, uint64_t offset, uint64_t size)
{
    /* What cannot be read fails the work that the key is for. */
    Digest digest = {0};
    checksum_of_input(input, offset, size, &digest, NULL);
    g_checksum_update(key, digest.bytes, sizeof digest.bytes);
}

/* A large file goes by its inode and time of writing, which chmod, ln and mv keep. The samples tell
 * files apart where those are alike, as when archives with fixed times are unpacked in turn. */
static void add_file(GChecksum *key, const Input *input, bool reads_whole)
{
    if (input->checksum) {
        g_checksum_update(key, (const guchar *)input->checksum, -1);
        return;
    }
    if (reads_whole || input->size <= (uint64_t)SAMPLES * SAMPLE_BYTES) {
        add_range(key, input, 0, input->size);
        return;
    }
    const struct stat *file = &input->identity;
    FileStamp stamp = path_stamp_written(file);
    g_checksum_update(key, (const guchar *)&file->st_ino, sizeof file->st_ino);
    g_checksum_update(key, (const guchar *)&stamp, sizeof stamp);
    for (uint64_t i = 0; i < SAMPLES; i++)
        add_range(key, input, (input->size - SAMPLE_BYTES) * i / (SAMPLES - 1), SAMPLE_BYTES);
}

void cache_key_add_file(GChecksum *key, const Input *input)
{
    add_file(key, input, input->size <= WHOLE_BYTES);
}

void cache_key_add_model(GChecksum *key, const Model *model)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < model->inputs->len; i++)
        bytes += ((const Input *)model->inputs->pdata[i])->size;
    for (guint i = 0; i < model->inputs->len; i++)
        add_file(key, model->inputs->pdata[i], bytes <= WHOLE_BYTES);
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
    /* The new entry stays even if the others' times lie ahead, as on a disk with its own clock. */
    unsigned others = 0;
    for (guint i = 0; i < kept->len; i++)
        if (!g_str_equal(kept->pdata[i], path) && ++others >= most)
            unlink(kept->pdata[i]);
}

bool cache_store(const char *path, const void *contents, size_t size, unsigned most, GError **error)
{
    g_autofree guint8 *file = g_malloc(size + sizeof(Digest));
    if (size > 0)
        memcpy(file, contents, size);
    Digest digest = digest_of(file, size);
    memcpy(file + size, &digest, sizeof digest);
    if (!path_store(path, file, size + sizeof(Digest), error))
        return false;
    cache_trim(path, most);
    return true;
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
