#include "refine/notebook.h"

#include "base/spill.h"
#include "base/text.h"
#include "measure/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A digest follows the contents, so that a damaged file is searched for again. */
enum { MOST_CACHED = 8, DIGEST_BYTES = 16, PIECE_BYTES = 1 << 20 };

struct Notebook {
    Spill file;
    uint64_t size;
    char *kept_path; /* its name in the cache, while it has yet to get it */
};

Notebook *notebook_new(void)
{
    Notebook *notebook = g_new(Notebook, 1);
    *notebook = (Notebook){.file = {-1, NULL, "what calibration found"}};
    return notebook;
}

static void shut(Notebook *notebook)
{
    if (notebook->kept_path)
        unlink(notebook->file.path);
    g_clear_pointer(&notebook->kept_path, g_free);
    spill_close(&notebook->file);
}

void notebook_free(Notebook *notebook)
{
    if (notebook)
        shut(notebook);
    g_free(notebook);
}

uint64_t notebook_reserve(Notebook *notebook, uint64_t bytes)
{
    notebook->size += bytes;
    return notebook->size - bytes;
}

uint64_t notebook_size(const Notebook *notebook)
{
    return notebook->size;
}

bool notebook_read(const Notebook *notebook, uint64_t offset, void *bytes, size_t size,
                   GError **error)
{
    return spill_read(&notebook->file, offset, bytes, size, error);
}

bool notebook_write(const Notebook *notebook, uint64_t offset, const void *bytes, size_t size,
                    GError **error)
{
    return spill_write(&notebook->file, offset, bytes, size, error);
}

static bool digest_contents(const Notebook *notebook, uint8_t *digest, GError **error)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    g_autofree guchar *piece = g_malloc(PIECE_BYTES);
    for (uint64_t done = 0; done < notebook->size; done += PIECE_BYTES) {
        size_t size = MIN(PIECE_BYTES, notebook->size - done);
        if (!notebook_read(notebook, done, piece, size, error))
            return false;
        g_checksum_update(sum, piece, (gssize)size);
    }
    g_checksum_get_digest(sum, digest, &(gsize){DIGEST_BYTES});
    return true;
}

static bool open_cached(Notebook *notebook, const char *path)
{
    uint8_t stated[DIGEST_BYTES], found[DIGEST_BYTES];
    notebook->file.path = g_strdup(path);
    notebook->file.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (notebook->file.descriptor >= 0 &&
        notebook_read(notebook, notebook->size, stated, sizeof stated, NULL) &&
        digest_contents(notebook, found, NULL) && memcmp(stated, found, sizeof found) == 0)
        return true;
    shut(notebook);
    return false;
}

/* Returns an errno. Without `kept_path` the file has no name. */
static int create(Notebook *notebook, const char *folder, const char *kept_path)
{
    int failure = spill_create(&notebook->file, folder, "search", notebook->size + DIGEST_BYTES,
                               kept_path != NULL);
    if (!failure)
        notebook->kept_path = g_strdup(kept_path);
    return failure;
}

bool notebook_open(Notebook *notebook, const char *path, bool *found, GError **error)
{
    g_autofree char *folder = path ? g_path_get_dirname(path) : NULL;
    *found = path && open_cached(notebook, path);
    if (*found ||
        (path && g_mkdir_with_parents(folder, 0700) == 0 && create(notebook, folder, path) == 0))
        return true;
    int failure = create(notebook, g_get_tmp_dir(), NULL);
    return !failure ||
           status_fail(error,
                       "%s: cannot hold the %s that calibration will find: %s; set TMPDIR to "
                       "another folder",
                       g_get_tmp_dir(), text_bytes(notebook->size).text, g_strerror(failure));
}

bool notebook_keep(Notebook *notebook, GError **error)
{
    uint8_t digest[DIGEST_BYTES];
    if (!notebook->kept_path)
        return true;
    if (!digest_contents(notebook, digest, error) ||
        !notebook_write(notebook, notebook->size, digest, sizeof digest, error))
        return false;
    /* The open file serves this run, whatever becomes of its name. */
    if (rename(notebook->file.path, notebook->kept_path) != 0)
        return true;
    g_free(notebook->file.path);
    notebook->file.path = g_steal_pointer(&notebook->kept_path);
    cache_trim(notebook->file.path, MOST_CACHED);
    return true;
}

typedef struct {
    View view;
    const Notebook *notebook;
    uint64_t offset;
} Vector;

static bool read_vector(const View *view, uint64_t first_row, size_t rows, float *values,
                        GError **error)
{
    const Vector *self = (const Vector *)view;
    return notebook_read(self->notebook, self->offset + first_row * sizeof *values, values,
                         rows * sizeof *values, error);
}

View *notebook_new_vector(Notebook *notebook, size_t count)
{
    Vector *self = g_new(Vector, 1);
    view_init(&self->view, read_vector, &(Shape){1, {count}}, type_get(TYPE_F32));
    self->notebook = notebook;
    self->offset = notebook_reserve(notebook, count * sizeof(float));
    return &self->view;
}

bool notebook_write_vector(const View *vector, const float *values, GError **error)
{
    const Vector *self = (const Vector *)vector;
    return notebook_write(self->notebook, self->offset, values, vector->rows * sizeof *values,
                          error);
}
